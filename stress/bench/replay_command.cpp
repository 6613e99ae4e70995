#include <fmt/format.h>

#include <cerrno>
#include <cstdio>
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

}  // namespace

void ReplayCommand(const Settings& settings) {
  replay::ComparisonPlan plan{settings.subjects, {}, settings.keep_threads};
  for (const std::string& text : settings.bins) plan.bins.push_back(replay::ParseBins(text));
  if (!settings.html.empty()) stress::CheckWritable(settings.html);
  harness::StartRuntime({settings.runtime, 1});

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
    throw std::runtime_error(shortage);
  }
}

}  // namespace bench
