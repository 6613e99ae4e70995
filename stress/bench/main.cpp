#include <fmt/format.h>
#include <sys/resource.h>

#include <cstdio>
#include <exception>
#include <new>

#include "stress/bench/settings.hpp"
#include "stress/common/flag_values.hpp"
#include "stress/common/output.hpp"
#include "stress/common/program.hpp"
#include "stress/common/text.hpp"

namespace {

void Run(const bench::Settings& settings) {
  using Command = bench::Settings::Command;
  if (settings.command == Command::kList) return bench::ListCommand();
  if (settings.command == Command::kChart) return bench::ChartCommand(settings);
  stress::IgnoreExportedSettings("allocator-bench");
  if (settings.command == Command::kMeasure) bench::MeasureCommand(settings);
  if (settings.command == Command::kReplay) bench::ReplayCommand(settings);
  if (settings.command == Command::kRecord) bench::RecordCommand(settings);
}

std::string DescribeHostShortage() {
  std::string text = "the host is out of memory";
  for (const auto& [resource, flag] : {std::pair{RLIMIT_AS, "-v"}, std::pair{RLIMIT_DATA, "-d"}}) {
    if (rlimit limit{}; getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
      text += fmt::format("; ulimit {} allows this process only {}", flag, stress::FormatSize(limit.rlim_cur));
    }
  }
  return text;
}

int Fail(const std::string& cause) {
  std::fprintf(stderr, "allocator-bench: %s\n", stress::PrintableLines(cause).c_str());
  return 2;
}

}  // namespace

int main(int argc, char** argv) try {
  if (const auto settings = bench::ParseCommandLine(argc, argv)) Run(*settings);
  stress::FlushStandardOutput();
  return 0;
} catch (const std::bad_alloc&) {
  return Fail(DescribeHostShortage());
} catch (const std::exception& error) {
  return Fail(error.what());
}
