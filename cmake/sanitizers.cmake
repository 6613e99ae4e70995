set(CACHING_ALLOCATOR_SANITIZER "" CACHE STRING "thread, or address (with undefined behaviour and debug containers)")

if(CACHING_ALLOCATOR_SANITIZER STREQUAL "thread")
  set(sanitizer_flags -fsanitize=thread)
elseif(CACHING_ALLOCATOR_SANITIZER STREQUAL "address")
  # The address sanitizer alone misses an iterator that is used after an erase; debug containers do not.
  #
  # They change the layout of std::vector and its kin, and Catch2 comes prebuilt without them. That is sound while
  # no container crosses between the two: assertions, sections, generators, messages and matchers pass only strings.
  # A test must not touch Catch2's command-line parser, its configuration or a test case's tags.
  set(sanitizer_flags -fsanitize=address -fsanitize=undefined -fno-sanitize-recover=all)
  add_compile_definitions(_GLIBCXX_DEBUG)
elseif(CACHING_ALLOCATOR_SANITIZER)
  message(FATAL_ERROR "CACHING_ALLOCATOR_SANITIZER is '${CACHING_ALLOCATOR_SANITIZER}'; use thread or address")
endif()

# Whatever the build type, a sanitized build checks the allocators' assertions too.
if(CACHING_ALLOCATOR_SANITIZER)
  add_compile_options(-UNDEBUG)
endif()

# What the programs link that are meant to have the engine header-only. Instrumenting it takes up to a minute, so a
# sanitized build does that once for them all.
set(header_only_engine caching_allocator)
if(CACHING_ALLOCATOR_SANITIZER)
  set(header_only_engine caching_allocator::compiled)
endif()

foreach(flag IN LISTS sanitizer_flags)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:${flag}> $<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=${flag}>)
  add_link_options(${flag})
endforeach()
