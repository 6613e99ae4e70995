# Sanitizers would only distort the times, and they replace operator new, which the heap meter needs.
if(CACHING_ALLOCATOR_SANITIZER)
  return()
endif()

# All that the tests call directly.
add_library(harness_bench STATIC
  chart.cpp cuda.cpp hardened.cpp json.cpp measure.cpp pixel.cpp subjects.cpp tables.cpp team.cpp text.cpp
  workloads.cpp
  replay/bins.cpp replay/cells.cpp replay/comparison.cpp replay/lines.cpp replay/page.cpp replay/player.cpp
  replay/report.cpp replay/script.cpp replay/trace_reader.cpp)
target_link_libraries(harness_bench PUBLIC harness_common harness_subjects harness_runtime fmt::fmt
                      PRIVATE nlohmann_json::nlohmann_json)

add_executable(allocator-bench commands.cpp heap_meter.cpp main.cpp scaling.cpp settings.cpp
               replay/record_command.cpp replay/replay_command.cpp)
target_link_libraries(allocator-bench PRIVATE harness_bench CLI11::CLI11)

# Neither is ever hot, and their libraries' templates are slow to optimise.
set_source_files_properties(json.cpp settings.cpp PROPERTIES COMPILE_OPTIONS "-O0;-U_FORTIFY_SOURCE")
# Inlining a replaced operator new into its callers makes GCC see mismatched allocations.
set_source_files_properties(heap_meter.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
