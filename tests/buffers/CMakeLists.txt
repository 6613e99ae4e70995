add_executable(buffer-tests copy_test.cpp owners_test.cpp per_thread_test.cpp pinned_test.cpp raw_pointers_test.cpp
               shared_test.cpp)
target_link_libraries(buffer-tests PRIVATE caching_allocator::compiled test_main)
# Inlining would hide a function that the linker merges across the two meanings of the null stream.
target_compile_options(buffer-tests PRIVATE -O0 -U_FORTIFY_SOURCE)
set_source_files_properties(per_thread_test.cpp PROPERTIES
  COMPILE_DEFINITIONS CUDA_API_PER_THREAD_DEFAULT_STREAM SKIP_UNITY_BUILD_INCLUSION ON)
add_runtime_tests(buffer-tests)

# Every example is a test. One with a kernel (.cu) needs a GPU; the rest also run on the simulator.
add_library(example_main OBJECT example_main.cpp)
target_link_libraries(example_main PUBLIC harness_runtime)
target_link_options(example_main INTERFACE LINKER:--wrap=main)

file(GLOB examples CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/examples/*.cpp ${PROJECT_SOURCE_DIR}/docs/examples/*.cu)
if(CACHING_ALLOCATOR_SANITIZER)
  list(FILTER examples INCLUDE REGEX "/(shared_buffer|stream_cache)\\.cpp$")  # Threads, and the order of destruction.
endif()
foreach(source IN LISTS examples)
  cmake_path(GET source STEM name)
  add_executable(example-${name} ${source})
  target_link_libraries(example-${name} PRIVATE caching_allocator::compiled example_main)
  target_compile_options(example-${name} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-O0;-U_FORTIFY_SOURCE>")
  set_target_properties(example-${name} PROPERTIES UNITY_BUILD OFF)
  add_test(NAME example.${name}.cuda COMMAND example-${name} cuda)
  set_tests_properties(example.${name}.cuda PROPERTIES
    LABELS gpu RESOURCE_LOCK gpu SKIP_REGULAR_EXPRESSION "example skipped")
  if(source MATCHES "\\.cpp$")
    add_test(NAME example.${name}.simulated COMMAND example-${name} simulated)
    set_tests_properties(example.${name}.simulated PROPERTIES LABELS simulated)
  endif()
endforeach()

if(NOT TARGET allocator-stress)
  return()
endif()

# The other scenarios of the buffers are in the stress test's default run.
add_test(NAME stress.large COMMAND allocator-stress --runtime simulated --scenario large --threads 1 --seconds 0.1)
add_test(NAME stress.large.attached
         COMMAND allocator-stress --runtime simulated --scenario large --threads 1 --seconds 0.1 --attach)
add_test(NAME stress.large.gpu COMMAND allocator-stress --runtime cuda --scenario large --threads 1 --seconds 0.1)
set_tests_properties(stress.large stress.large.attached PROPERTIES LABELS simulated)
set_tests_properties(stress.large.gpu PROPERTIES LABELS gpu RUN_SERIAL ON SKIP_REGULAR_EXPRESSION "no usable GPU")

if(NOT CACHING_ALLOCATOR_SANITIZER)
  add_subdirectory(planted)
endif()
