#include <fmt/format.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <stdexcept>

#include "stress/bench/settings.hpp"
#include "stress/common/files.hpp"
#include "stress/replay/bins.hpp"
#include "stress/replay/comparison.hpp"

namespace bench {
namespace {

replay::Trace CompileFile(const std::string& path) try {
  if (std::filesystem::is_directory(path)) throw std::runtime_error("is a folder");
  std::ifstream input(path == "-" ? "/dev/stdin" : path, std::ios::binary);
  if (!input) throw std::runtime_error(std::strerror(errno));
  return replay::CompileTrace(input);
} catch (const std::runtime_error& error) {
  throw std::runtime_error(path + ": " + error.what());
}

std::size_t ParseGpuMemory(const std::string& text) try {
  const std::size_t bytes = replay::ParseSize(text);
  if (bytes >= std::size_t{1} << 20U && bytes <= std::size_t{1} << 40U) return bytes;
  throw std::runtime_error(fmt::format("{} bytes is not from 1M to 1T", bytes));
} catch (const std::runtime_error& error) {
  throw std::runtime_error(fmt::format("--gpu-memory: {}; give a size with its unit, such as 24G", error.what()));
}

void StartRuntime(const Settings& settings) {
  using harness::RuntimeKind;
  if (!settings.gpu_memory) return static_cast<void>(harness::StartRuntime({settings.runtime, 1}));
  const std::size_t bytes = ParseGpuMemory(*settings.gpu_memory);
  const bool real = settings.runtime == RuntimeKind::kCuda || settings.runtime == RuntimeKind::kContexts;
  if (real || harness::StartRuntime({settings.runtime, 1}).kind != RuntimeKind::kSimulated) {
    throw std::runtime_error(
        "--gpu-memory sizes the simulated GPU, not a real one: leave it out, or use --runtime simulated");
  }
  harness::SimulateDeviceMemory(bytes);
}

}  // namespace

void ReplayCommand(const Settings& settings) {
  // What was exported for the traced program would otherwise apply to every row, and write over the trace.
  for (const char* name : {"OPTIONS", "TRACE", "NO_CACHE", "POISON"}) {
    unsetenv(fmt::format("CACHING_ALLOCATOR_{}", name).c_str());
  }
  replay::ComparisonPlan plan{settings.subjects, {}, settings.keep_threads};
  for (const std::string& text : settings.bins) plan.bins.push_back(replay::ParseBins(text));
  if (!settings.html.empty()) stress::CheckWritable(settings.html);
  StartRuntime(settings);

  const replay::Trace trace = CompileFile(settings.input);
  for (const std::string& note : trace.notes) fmt::print(stderr, "allocator-bench: note: {}\n", note);
  const replay::Comparison comparison = Compare(trace, plan);
  fmt::print("{}", FormatComparison(trace, comparison));
  if (!settings.html.empty()) {
    stress::WriteAtomically(settings.html,
                            DrawPage(std::filesystem::path(settings.input).filename(), trace, comparison));
  }
  if (const std::string shortage = DescribeShortage(comparison); !shortage.empty()) {
    std::fflush(stdout);  // So that the cause comes last when both streams go to one file.
    const bool simulated = harness::CurrentRuntime().kind == harness::RuntimeKind::kSimulated;
    throw std::runtime_error(shortage + (simulated ? " (--gpu-memory sets the simulated GPU's size)" : ""));
  }
}

}  // namespace bench
