if(NOT TARGET allocator-bench)
  return()
endif()

add_executable(bench-tests replay_test.cpp results_test.cpp trace_reader_test.cpp workloads_test.cpp)
target_link_libraries(bench-tests PRIVATE harness_bench harness_replay test_main)
target_compile_definitions(bench-tests PRIVATE BENCH_SAMPLES="${CMAKE_CURRENT_SOURCE_DIR}/samples/")
add_test(NAME bench.units COMMAND bench-tests --runtime simulated)
add_test(NAME bench.commands COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/commands_test.sh $<TARGET_FILE:allocator-bench>)
foreach(runtime IN ITEMS simulated cuda)
  add_test(NAME bench.round-trip.${runtime}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/round_trip_test.sh $<TARGET_FILE:allocator-bench> ${runtime})
endforeach()
set_tests_properties(bench.units bench.commands bench.round-trip.simulated PROPERTIES LABELS simulated TIMEOUT 300)
set_tests_properties(bench.round-trip.cuda PROPERTIES
  LABELS gpu TIMEOUT 300 RESOURCE_LOCK gpu SKIP_REGULAR_EXPRESSION "no usable GPU")
