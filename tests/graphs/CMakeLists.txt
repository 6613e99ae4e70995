# What the simulator does not model, in real CUDA: the ways to build and change a graph, early launches, and advice.
if(CACHING_ALLOCATOR_SANITIZER)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp *.cu)
add_executable(graph-tests ${sources})
target_link_libraries(graph-tests PRIVATE caching_allocator::compiled Catch2::Catch2WithMain)
target_compile_options(graph-tests PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)

# A process for each case, since one illegal address fails every later call.
include(Catch)
catch_discover_tests(graph-tests TEST_PREFIX graphs.
  PROPERTIES LABELS gpu RESOURCE_LOCK gpu TIMEOUT 120 SKIP_REGULAR_EXPRESSION "SKIPPED:")
