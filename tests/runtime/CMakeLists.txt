# Planted faults, which show that the checks around the layer can fail. The *_test.cpp files go into allocator-tests.
add_library(planted-escape OBJECT planted/escape.cpp)
target_link_libraries(planted-escape PRIVATE CUDA::toolkit)
add_escaped_calls_test(planted-escape)
set_tests_properties(planted-escape.no-escaped-calls PROPERTIES PASS_REGULAR_EXPRESSION "harness: cudaMallocManaged")

if(CACHING_ALLOCATOR_SANITIZER STREQUAL "thread")
  add_executable(planted-race planted/race.cpp)
  target_link_libraries(planted-race PRIVATE harness_runtime)
  foreach(mode IN ITEMS racy queried synchronised)
    add_test(NAME planted-race.${mode} COMMAND planted-race ${mode})
  endforeach()
  set_tests_properties(planted-race.racy PROPERTIES PASS_REGULAR_EXPRESSION "data race.*contested")
endif()
