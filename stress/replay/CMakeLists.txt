add_library(harness_replay STATIC
  bins.cpp cells.cpp comparison.cpp gauge.cpp labels.cpp lines.cpp page.cpp player.cpp report.cpp script.cpp
  trace_reader.cpp)
target_link_libraries(harness_replay PUBLIC harness_common harness_measured)
