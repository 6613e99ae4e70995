#include <fmt/format.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <iostream>
#include <stdexcept>

#include "stress/bench/outputs.hpp"
#include "stress/common/text.hpp"
#include "stress/replay/bins.hpp"
#include "stress/replay/comparison.hpp"
#include "stress/runtime/simulated/bare_addresses.hpp"

namespace bench {
namespace {

void Tell(const std::string& text) { std::fprintf(stderr, "allocator-bench: %s\n", stress::Printable(text).c_str()); }

replay::Trace CompileFile(const std::string& path, const replay::Progress& progress) try {
  if (path == "-") {
    replay::Trace trace = replay::CompileTrace(std::cin, progress);
    if (std::ferror(stdin) != 0) throw std::runtime_error("cannot be read to its end");
    return trace;
  }
  if (std::filesystem::is_directory(path)) throw std::runtime_error("is a folder");
  std::ifstream input(path, std::ios::binary);
  if (!input) throw std::runtime_error(std::strerror(errno));
  return replay::CompileTrace(input, progress);
} catch (const std::runtime_error& error) {
  throw std::runtime_error(path + ": " + error.what());
}

void StartRuntime(const Settings& settings) {
  using harness::RuntimeKind;
  harness::simulated::BareAddresses::Use();  // A replay never touches its blocks.
  if (!settings.gpu_memory) return static_cast<void>(harness::StartRuntime({settings.runtime, 1}));
  const bool real = settings.runtime == RuntimeKind::kCuda || settings.runtime == RuntimeKind::kContexts;
  if (real || harness::StartRuntime({settings.runtime, 1}).kind != RuntimeKind::kSimulated) {
    throw std::runtime_error(
        "--gpu-memory sizes the simulated GPU, not a real one: leave it out, or use --runtime simulated");
  }
  harness::SimulateDeviceMemory(*settings.gpu_memory);
}

}  // namespace

void ReplayCommand(const Settings& settings) {
  replay::ComparisonPlan plan{settings.subjects, {}, settings.keep_threads};
  for (const std::string& text : settings.bins) plan.bins.push_back(replay::ParseBins(text));
  const Outputs outputs(settings);
  StartRuntime(settings);

  replay::Pacer pacer;
  const auto progress = [&pacer, start = std::chrono::steady_clock::now()](const std::string& doing) {
    const replay::Pacer::Seconds elapsed = std::chrono::steady_clock::now() - start;
    if (pacer.IsDue(elapsed)) Tell(fmt::format("after {:.0f} s: {}", elapsed.count(), doing));
  };
  const replay::Trace trace = CompileFile(settings.input, progress);
  for (const std::string& note : trace.notes) Tell("note: " + note);
  const replay::Comparison comparison = Compare(trace, plan, progress);
  outputs.Show(FormatComparison(trace, comparison));
  if (outputs.html) outputs.html->Finish(DrawPage(std::filesystem::path(settings.input).filename(), trace, comparison));
  if (const std::string shortage = DescribeShortage(comparison); !shortage.empty()) {
    const bool simulated = harness::CurrentRuntime().kind == harness::RuntimeKind::kSimulated;
    throw std::runtime_error(shortage + (simulated ? " (--gpu-memory sets the simulated GPU's size)" : ""));
  }
}

}  // namespace bench
