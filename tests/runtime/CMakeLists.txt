# Planted faults, which show that the checks around the layer can fail. The *_test.cpp files go into allocator-tests.
add_library(planted-escape OBJECT planted/escape.cpp)
target_link_libraries(planted-escape PRIVATE CUDA::toolkit)
add_escaped_calls_test(planted-escape)
set_tests_properties(planted-escape.no-escaped-calls PROPERTIES PASS_REGULAR_EXPRESSION "harness: cudaMallocPitch")

add_executable(driver-shutdown programs/shutdown.cpp)
target_link_libraries(driver-shutdown PRIVATE harness_runtime)
foreach(runtime IN ITEMS simulated cuda contexts)
  add_test(NAME driver-shutdown.${runtime} COMMAND driver-shutdown ${runtime})
endforeach()
set_tests_properties(driver-shutdown.simulated PROPERTIES LABELS simulated)
set_tests_properties(driver-shutdown.cuda driver-shutdown.contexts PROPERTIES
  LABELS gpu RESOURCE_LOCK gpu SKIP_RETURN_CODE 77 TIMEOUT 60)

if(CACHING_ALLOCATOR_SANITIZER STREQUAL "thread")
  add_executable(planted-race planted/race.cpp)
  target_link_libraries(planted-race PRIVATE harness_runtime)
  foreach(mode IN ITEMS racy queried synchronised)
    add_test(NAME planted-race.${mode} COMMAND planted-race ${mode})
  endforeach()
  set_tests_properties(planted-race.racy PROPERTIES PASS_REGULAR_EXPRESSION "data race.*contested")
endif()
