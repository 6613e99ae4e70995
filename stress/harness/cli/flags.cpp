#include "stress/harness/cli/flags.hpp"

#include <CLI/CLI.hpp>

#include "stress/common/parse.hpp"
#include "stress/common/program.hpp"

namespace stress {

std::optional<Flags> ReadFlags(int argc, const char* const* argv) {
  Flags flags;
  CLI::App app("Hammers a caching allocator from many threads, streams and devices.", "allocator-stress");
  app.footer(
      "Exit status: 0 clean, 1 violation, 2 bad usage or environment, or a trial that proved nothing.\n"
      "To sum up the reports of many nodes: allocator-stress summarize FILE...");
  const auto value = [&](const char* flag, const char* type, auto& target, const char* help) {
    return app.add_option_function<std::string>(
                  flag, [&target](const std::string& text) { target = text; }, help)
        ->type_name(type)
        ->take_last();
  };
  const auto list = [&](const char* flag, const char* type, std::vector<std::string>& target, const char* help) {
    app.add_option(flag, target, help)->type_name(type)->delimiter(',');
  };

  app.set_version_flag("--version", "allocator-stress " + ProgramVersion(), "Print the version");
  app.add_flag("--list", flags.list, "List the scenarios and allocators");
  value("--runtime", "NAME", flags.runtime, "auto (default), cuda, contexts or simulated");
  value("--allocator", "NAME", flags.allocator, "hardened (default), cub, or another that --list names");
  list("--scenario", "NAME", flags.scenarios, "Scenarios to run (default: all that apply)");
  list("--threads", "N", flags.threads, "Thread counts to sweep (default: 2,8,32)");
  value("--streams", "N", flags.streams, "Streams in all (default: one a thread, and at least two a device)");
  value("--devices", "N", flags.devices, "Devices (default: every GPU, or 4 simulated ones)");
  value("--seconds", "S", flags.seconds, "Length of a trial, after its set-up (default: 1)");
  value("--budget", "S", flags.budget, "End within this many seconds, with the most telling trials that fit");
  value("--trials", "N", flags.trials, "Trials of each scenario at each thread count (default: 1)");
  value("--jobs", "N", flags.jobs, "Trials to run at once (default: 1)");
  value("--seed", "N", flags.seed, "Seed of the first trial (default: random)");
  app.add_flag("--no-jitter", flags.no_jitter, "Do not pause around the allocator's CUDA calls");
  app.add_flag("--attach", flags.attach, "Attach every stream to the allocator");
  app.add_flag("--heap", flags.heap, "Run on the allocator's heap instead of its bins, with more varied sizes");
  value("--decay-ms", "N", flags.decay_ms, "With --heap, give back pages that have not been needed for this long");
  app.add_flag("--wait-in-stream", flags.wait_in_stream, "Let a stream wait for another's memory instead of growing");
  value("--inject-faults", "RATE", flags.fault_rate, "Fail this share of the allocator's CUDA calls, from 0 to 1");
  value("--timeout", "S", flags.timeout, "Time without progress that makes a hang (default: 30)");
  value("--launcher", "COMMAND", flags.launcher, "Start each trial under this command, such as compute-sanitizer");
  value("--json", "FILE", flags.json, "Write a report; %h is the host, %r the rank and - standard output");
  value("--junit", "FILE", flags.junit, "Write the report as JUnit XML, named in the same way");
  app.add_flag("--quiet", flags.quiet, "Print only one line of result");
  value("--outcome-file", "FILE", flags.outcome_file, "")->group("");
  app.add_flag("--probe", flags.probe)->group("");

  if (!Parse(app, argc, argv)) return std::nullopt;
  return flags;
}

std::optional<FarmFlags> ReadFarmFlags(int argc, const char* const* argv) {
  FarmFlags flags;
  CLI::App app("Turns the reports of many nodes into one table and one exit status.", "allocator-stress summarize");
  app.footer(
      "Exit status: 0 clean; 1 a violation, or a damaged or unfinished report;\n"
      "2 bad usage, or a node that proved nothing, is missing or has too old a report.");
  app.add_option("FILE", flags.files, "Reports that --json wrote")->type_name("")->required();
  app.add_option_function<std::string>(
         "--nodes", [&](const std::string& text) { flags.nodes = text; },
         "How many nodes ran; one with no report proved nothing")
      ->type_name("N");
  app.add_option_function<std::string>(
         "--max-age", [&](const std::string& text) { flags.max_age = text; },
         "The oldest report to accept: seconds, or a time such as 30m, 12h or 7d")
      ->type_name("TIME");
  app.add_flag("--require-gpu", flags.require_gpu,
               "The simulator proves nothing, even if every node was told to use it");
  app.add_flag("--quiet", flags.quiet, "Print only one line of result");
  if (!Parse(app, argc, argv)) return std::nullopt;
  return flags;
}

}  // namespace stress
