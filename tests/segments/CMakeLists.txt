# What other libraries and processes ask of the heap's memory, in real CUDA. The simulator models none of these calls.
if(CACHING_ALLOCATOR_SANITIZER)
  return()
endif()

add_executable(segment-tests main.cpp second_process.cpp segments_test.cpp)
target_include_directories(segment-tests PRIVATE ${PROJECT_SOURCE_DIR})
# Never the driver's library: the program must start, and skip, on a machine that has none.
target_link_libraries(segment-tests PRIVATE caching_allocator::compiled CUDA::cudart_static Catch2::Catch2 ${CMAKE_DL_LIBS})
target_compile_options(segment-tests PRIVATE -O0 -U_FORTIFY_SOURCE)

include(Catch)
catch_discover_tests(segment-tests TEST_PREFIX segments.
  PROPERTIES LABELS gpu RESOURCE_LOCK gpu TIMEOUT 120 SKIP_REGULAR_EXPRESSION "SKIPPED:")
