# An older CMake would make the overlay a system folder, and CUB's own allocator would silently win.
if(CMAKE_VERSION VERSION_LESS 3.25)
  set(caching_allocator_missing "CMake 3.25 or later is needed")
else()
  include(${CMAKE_CURRENT_LIST_DIR}/dependencies.cmake)
endif()

if(caching_allocator_missing)
  set(caching_allocator_FOUND FALSE)
  set(caching_allocator_NOT_FOUND_MESSAGE "${caching_allocator_missing}")
  return()
endif()
include(${CMAKE_CURRENT_LIST_DIR}/caching_allocator-targets.cmake)

include(${CMAKE_CURRENT_LIST_DIR}/compiled.cmake)
get_target_property(caching_allocator_include_dir caching_allocator::caching_allocator INTERFACE_INCLUDE_DIRECTORIES)
caching_allocator_add_compiled(${caching_allocator_include_dir})
