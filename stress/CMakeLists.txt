add_subdirectory(common)
add_subdirectory(subjects)
add_subdirectory(harness)

# Sanitizers would only distort the times, and they replace operator new, which the benchmark's heap meter needs.
if(NOT CACHING_ALLOCATOR_SANITIZER)
  add_subdirectory(replay)
  add_subdirectory(bench)
endif()
