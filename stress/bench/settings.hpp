// The command line, and the commands that it names.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "stress/runtime/runtime.hpp"

namespace bench {

inline constexpr const char* kScaling = "scaling";
inline constexpr const char* kScalingStreams = "scaling-streams";  // A part of kScaling.
inline constexpr const char* kPinnedMiss = "pinned-miss";

struct Settings {
  enum class Command { kMeasure, kList, kChart, kReplay, kRecord };

  Command command = Command::kMeasure;
  harness::RuntimeKind runtime = harness::RuntimeKind::kAuto;
  std::string input;

  // An empty list means the default.
  std::vector<std::string> workloads;
  std::vector<std::string> subjects;
  std::vector<std::string> memories;
  std::vector<std::size_t> threads;

  bool baseline = false;
  double seconds = 0.05;
  std::optional<double> budget;
  int repeats = 5;
  int runs = 3;
  std::size_t live_blocks = 1'000'000;
  std::size_t short_lived = 20'000;
  std::vector<std::size_t> streams{10, 100, 1000, 10'000};

  std::vector<std::string> bins;
  std::optional<std::size_t> gpu_memory;
  std::optional<bool> keep_threads;
  std::size_t recorded_threads = 4;

  std::string output;
  std::string json;
  std::string svg;
  std::string peaks_svg;
  std::string html;
};

/// Gives nothing if it printed the help or the version instead. Throws std::runtime_error.
std::optional<Settings> ParseCommandLine(int argc, const char* const* argv);

void MeasureCommand(const Settings& settings);
void ListCommand();
void ReplayCommand(const Settings& settings);
void RecordCommand(const Settings& settings);
void ChartCommand(const Settings& settings);

}  // namespace bench
