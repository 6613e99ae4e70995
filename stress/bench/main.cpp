#include <cstdio>
#include <exception>

#include "stress/bench/settings.hpp"

int main(int argc, char** argv) try {
  using Command = bench::Settings::Command;
  const auto settings = bench::ParseCommandLine(argc, argv);
  if (!settings) return 0;
  if (settings->command == Command::kMeasure) bench::MeasureCommand(*settings);
  if (settings->command == Command::kList) bench::ListCommand();
  if (settings->command == Command::kChart) bench::ChartCommand(*settings);
  if (settings->command == Command::kReplay) bench::ReplayCommand(*settings);
  if (settings->command == Command::kRecord) bench::RecordCommand(*settings);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "allocator-bench: %s\n", error.what());
  return 2;
}
