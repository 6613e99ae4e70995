# All that the tests call directly.
add_library(harness_bench STATIC
  baseline.cpp chart.cpp figure.cpp fixed_work.cpp graphs.cpp json.cpp kernel.cpp many_blocks.cpp many_streams.cpp
  measure.cpp peaks_chart.cpp pixel.cpp pixel_event.cpp pixel_turns.cpp sequence.cpp shortage.cpp tables.cpp team.cpp
  workloads.cpp)
target_link_libraries(harness_bench PUBLIC harness_common harness_measured)

# The program but for its subjects, so that a test can link it with a baseline of its own.
add_library(bench_program OBJECT
  commands.cpp heap_meter.cpp main.cpp outputs.cpp plan.cpp record_command.cpp replay_command.cpp scaling.cpp
  settings.cpp)
target_link_libraries(bench_program PUBLIC harness_bench harness_replay PRIVATE CLI11::CLI11)
add_executable(allocator-bench)
target_link_libraries(allocator-bench PRIVATE bench_program)

# Neither is ever hot, and their libraries' templates are slow to optimise.
set_source_files_properties(json.cpp settings.cpp PROPERTIES COMPILE_OPTIONS "-O0;-U_FORTIFY_SOURCE")
# Inlining a replaced operator new into its callers makes GCC see mismatched allocations.
set_source_files_properties(heap_meter.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
