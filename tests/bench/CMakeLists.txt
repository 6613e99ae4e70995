if(NOT TARGET allocator-bench)
  return()
endif()

add_executable(bench-tests baseline_test.cpp common_test.cpp costs_test.cpp fixed_work_test.cpp graphs_test.cpp
  many_streams_test.cpp pixel_turns_test.cpp replay_scale_test.cpp replay_test.cpp results_test.cpp
  statistics_json_test.cpp trace_reader_test.cpp workloads_test.cpp)
target_link_libraries(bench-tests PRIVATE harness_bench harness_replay nlohmann_json::nlohmann_json test_main)
target_compile_definitions(bench-tests PRIVATE BENCH_SAMPLES="${CMAKE_CURRENT_SOURCE_DIR}/samples/")
set_target_properties(bench-tests PROPERTIES UNITY_BUILD_BATCH_SIZE 20)  # As for allocator-tests.
add_test(NAME bench.units COMMAND bench-tests --runtime simulated)
add_test(NAME bench.commands COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/commands_test.sh $<TARGET_FILE:allocator-bench>)
add_test(NAME bench.files COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/files_test.sh $<TARGET_FILE:allocator-bench>)
add_test(NAME bench.replay COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/replay_command_test.sh $<TARGET_FILE:allocator-bench>)

# allocator-bench again, with a baseline that is this release but for a default that turns its cache off.
set(planted ${CMAKE_CURRENT_BINARY_DIR}/planted)
file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/caching_allocator/*.hpp)
add_custom_command(
  OUTPUT ${planted}/stamp
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${planted}
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${PROJECT_SOURCE_DIR}/caching_allocator ${planted}/caching_allocator
  COMMAND sed -i "s/bool no_cache = false/bool no_cache = true/" ${planted}/caching_allocator/options.hpp
  COMMAND ${CMAKE_COMMAND} -E touch ${planted}/stamp
  DEPENDS ${headers}
  COMMENT "Copying the headers for a baseline"
  VERBATIM)
add_baseline(planted_baseline ${planted})
target_sources(planted_baseline PRIVATE ${planted}/stamp)
target_compile_options(planted_baseline PRIVATE -O0 -U_FORTIFY_SOURCE)
add_executable(allocator-bench-planted)
target_link_libraries(allocator-bench-planted PRIVATE planted_baseline bench_program)
add_test(NAME bench.baseline
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/baseline_test.sh $<TARGET_FILE:allocator-bench-planted>)

foreach(runtime IN ITEMS simulated cuda)
  add_test(NAME bench.round-trip.${runtime}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/round_trip_test.sh $<TARGET_FILE:allocator-bench> ${runtime})
endforeach()
set_tests_properties(bench.units bench.commands bench.files bench.replay bench.baseline bench.round-trip.simulated
  PROPERTIES LABELS simulated TIMEOUT 300)
set_tests_properties(bench.round-trip.cuda PROPERTIES
  LABELS gpu TIMEOUT 300 RESOURCE_LOCK gpu SKIP_REGULAR_EXPRESSION "no usable GPU")
