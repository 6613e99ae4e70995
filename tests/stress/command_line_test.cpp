#include <sys/utsname.h>

#include "tests/stress/invocation.hpp"

namespace stress_test {
namespace {

TEST_CASE("bad usage names its cause and changes nothing", "[command-line]") {
  const auto [flags, cause] = GENERATE(table<std::string, std::string>({
      {"--frobnicate", "--frobnicate"},
      {"--runtime gpu", "choose from auto, cuda, contexts, simulated"},
      {"--allocator malloc", "--allocator 'malloc' is unknown"},
      {"--scenario everything", "--scenario 'everything' is unknown"},
      {"--allocator cub --scenario pinned-migration", "lacks pinned memory"},
      {"--allocator single-lock --scenario record-stream", "does not apply to single-lock"},
      {"--allocator cub --scenario graphs", "lacks safe reuse within a capture"},
      {"--allocator cub --attach", "cannot attach"},
      {"--allocator cub --heap", "--heap does not apply to cub, which has no heap"},
      {"--allocator single-lock --wait-in-stream", "--wait-in-stream does not apply to single-lock"},
      {"--allocator cub --decay-ms 5", "--decay-ms does not apply to cub"},
      {"--decay-ms 5", "--decay-ms needs --heap"},
      {"--heap --decay-ms -1", "--decay-ms must be a whole number from 0 to 86400000, not '-1'"},
      {"--scenario split-merge", "--scenario split-merge needs --heap"},
      {"--threads 0", "--threads must be a whole number from 1 to 1024, not '0'"},
      {"--threads 2,99999999999", "not '99999999999'"},
      {"--threads 1024 --streams 1024", "--threads times --streams"},
      {"--streams 1", "--streams must be"},
      {"--devices 1000", "--devices must be"},
      {"--seconds nan", "--seconds must be"},
      {"--seconds 5s", "--seconds must be"},
      {"--timeout 0", "--timeout must be"},
      {"--trials 1.5", "--trials must be"},
      {"--jobs 0", "--jobs must be"},
      {"--seed=-1", "--seed must be"},
      {"--inject-faults 2", "--inject-faults must be"},
      {"--budget 1", "--budget must be a number from 2 to"},
      {"--json ''", "--json"},
      {"--junit ''", "--junit needs a file name"},
      {"--junit ./report.json", "are the same file"},
      {"--json - --junit /dev/stdout", "are the same file"},
      {"--junit absent/report.xml", "No such file or directory"},
      {"--json absent/report.json", "No such file or directory"},
      {"--json .", "not a regular file"},
      {"--json report-%x.json", "% must be followed by"},
      {"--json report%", "% must be followed by"},
  }));
  CAPTURE(flags);
  Sandbox sandbox;
  CHECK(sandbox.Run("printf old > report.json && " + kProgram + " --runtime simulated --json report.json " + flags) ==
        2);
  CHECK_THAT(sandbox.output(), StartsWith("allocator-stress: ") && ContainsSubstring(cause));
  CHECK(sandbox.Files() == "report.json ");
  CHECK(sandbox.Read("report.json") == "old");
}

TEST_CASE("an allocator that the build lacks says why", "[command-line]") {
  const Result result = Faulty("missing", "");
  CHECK(result.status == 2);
  CHECK_THAT(result.output, ContainsSubstring("is unavailable: it was left out of this build"));
}

TEST_CASE("without a GPU, auto simulates and the real runtimes refuse", "[command-line]") {
  Sandbox sandbox;
  const std::string command = "CUDA_VISIBLE_DEVICES= " + kBriefRun + " --runtime ";
  CHECK(sandbox.Run(command + "auto") == 0);
  CHECK_THAT(sandbox.output(), StartsWith("Runtime simulated"));
  CHECK_THAT(sandbox.output(), ContainsSubstring("0 without a verdict. No GPU was tested: this was the simulator.\n"));
  for (const char* runtime : {"cuda", "contexts"}) {
    CHECK(sandbox.Run(command + runtime) == 2);
    CHECK_THAT(sandbox.output(), StartsWith("allocator-stress: ") && ContainsSubstring("GPU"));
  }
}

TEST_CASE("--help and --list run nothing", "[command-line]") {
  Sandbox sandbox;
  CHECK(sandbox.Run(kProgram + " --help") == 0);
  CHECK_THAT(sandbox.output(), ContainsSubstring("--inject-faults") && !ContainsSubstring("Result:"));
  CHECK(sandbox.Run(kProgram + " --list") == 0);
  CHECK_THAT(sandbox.output(), ContainsSubstring("pinned-migration") && ContainsSubstring("single-lock-racy") &&
                                   !ContainsSubstring("Result:"));
}

TEST_CASE("thread counts are swept, and every trial has its own seed", "[command-line]") {
  const Result result = Stress("--scenario churn --seconds 0.01 --trials 2 --seed 100");
  std::string trials;
  for (const Json& trial : result.Trials()) trials += trial.at("threads").dump() + ":" + trial.at("seed").dump() + " ";
  CHECK(trials == "2:100 8:101 32:102 2:103 8:104 32:105 ");
}

TEST_CASE("each rank takes its own seed and report", "[command-line]") {
  const std::string rank =
      GENERATE("SLURM_PROCID=3", "PMI_RANK=3", "PMIX_RANK=3", "SLURM_PROCID=0 OMPI_COMM_WORLD_RANK=3");
  CAPTURE(rank);
  utsname system{};
  REQUIRE(uname(&system) == 0);
  const std::string name = std::string(system.nodename) + "-3-%.json";

  Sandbox sandbox;
  REQUIRE(sandbox.Run(rank + " " + kBriefRun + " --seed 5 --json %h-%r-%%.json") == 0);
  REQUIRE(sandbox.Files() == name + " ");
  const Json report = Json::parse(sandbox.Read(name));
  CHECK(report.at("rank").get<int>() == 3);
  CHECK(report.at("trials").at(0).at("seed").get<std::uint64_t>() == 5 + (std::uint64_t{3} << 32));
}

TEST_CASE("ranks do not overwrite one another's report", "[command-line]") {
  Sandbox sandbox;
  for (const char* rank : {"SLURM_PROCID=0 ", "SLURM_PROCID=1 "}) {
    REQUIRE(sandbox.Run(rank + kBriefRun + " --json report.json") == 0);
  }
  CHECK(sandbox.Files() == "report.json report.rank1.json ");
  CHECK(sandbox.Run("SLURM_PROCID=first " + kBriefRun) == 2);
  CHECK_THAT(sandbox.output(), ContainsSubstring("SLURM_PROCID is not a rank"));
}

}  // namespace
}  // namespace stress_test
