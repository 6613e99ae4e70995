// What a node's health check needs: a budget, one line, a log, JUnit, and findings that name their cure.
#include <set>

#include "tests/stress/invocation.hpp"

namespace stress_test {
namespace {

std::string NameOf(const Json& trial) { return Text(trial.at("scenario")) + ":" + trial.at("threads").dump(); }

TEST_CASE("a budget runs both races first, then every other scenario, then the rest", "[health-check]") {
  const Result result =
      Stress("--budget 600 --seconds 0.01 --threads 4,2,3 --scenario churn,pinned-migration,device-reuse");
  INFO(result.output);
  CHECK(result.status == 0);
  std::string order;
  for (const Json& trial : result.Trials()) order += NameOf(trial) + " ";
  CHECK_THAT(order, StartsWith("device-reuse:2 pinned-migration:4 churn:3 device-reuse:4 churn:4 "));
  CHECK(result.Count("clean") == 9);
  CHECK(result.Report().at("left_out").empty());
}

TEST_CASE("a budget ends at its first violation, and says what it left out", "[health-check]") {
  const Result result = Stress("--budget 600 --allocator single-lock-racy");
  INFO(result.output);
  CHECK(result.status == 1);
  REQUIRE(result.Trials().size() == 1);
  CHECK(result.Report().at("left_out").size() == 20);
  CHECK_THAT(result.output, ContainsSubstring("Left out:\n  device-reuse      at 8, 32 threads\n") &&
                                ContainsSubstring("Left out: 20 of 21 cases."));
}

TEST_CASE("a budget in which a race does not fit is not clean", "[health-check]") {
  const Result result = Stress("--budget 600 --seconds 1000");
  CHECK(result.status == 2);
  CHECK_THAT(result.output, ContainsSubstring("too short on this node: device-reuse at 2 threads did not fit"));
}

TEST_CASE("a budget ends a trial that hangs, and the run is not clean", "[health-check]") {
  const Result result = Faulty("freezes", "--scenario churn --seconds 0.01 --timeout 100000 --budget 2");
  INFO(result.output);
  CHECK(result.status == 2);
  CHECK(result.Count("clean") == 0);
}

TEST_CASE("--version and --quiet print one line", "[health-check]") {
  Sandbox sandbox;
  CHECK(sandbox.Run(kProgram + " --version") == 0);
  CHECK(sandbox.output() == "allocator-stress " PROJECT_VERSION "\n");
  const auto [flags, status, words] = GENERATE(table<std::string, int, std::string>({
      {"", 0, "Result: clean."},
      {" --allocator single-lock --seconds 30", 1, "Cause: corruption in churn at 2 threads"},
      {" --runtime cuda", 2, "Cause: no usable GPU"},
      {" --launcher 'ls absent'", 2, "the trial never ran"},
  }));
  CHECK(sandbox.Run("CUDA_VISIBLE_DEVICES= " + kBriefRun + " --quiet --json report.json" + flags) == status);
  CHECK_THAT(sandbox.output(), StartsWith("Result: ") && ContainsSubstring(words));
  CHECK(sandbox.output().find('\n') + 1 == sandbox.output().size());
  CHECK(sandbox.Run(kProgram + " summarize --quiet report.json") == status);
  CHECK(sandbox.output().find('\n') + 1 == sandbox.output().size());
}

TEST_CASE("a log gets progress in plain lines", "[health-check]") {
  Sandbox sandbox;
  sandbox.Write("await", R"(until grep -q 'done,' log; do sleep 0.05; done; exec "$@")");
  CHECK(sandbox.Run(kBriefRun + " --timeout 10 --launcher 'sh await' > log 2>&1") == 0);
  CHECK_THAT(sandbox.Read("log"), ContainsSubstring("\n0/1 done, 0 violated, ") &&
                                      ContainsSubstring(" s; churn at 2 threads\n") && !ContainsSubstring("\r"));
}

TEST_CASE("JUnit is well formed, keeps text as text, and passes only a clean run", "[health-check]") {
  const auto [script, status, expected] = GENERATE(table<std::string, int, std::string>({
      {R"(exec "$@")", 0, "tests=2 failures=0 errors=0 skipped=0\n"},
      {R"("$@"; printf '<b a="1">&\033\377]]>'; exit 1)", 1, R"(| <b a="1">&\x1b)"},
      {"kill -TERM $PPID; exec sleep 100", 2, "tests=2 failures=0 errors=1 skipped=1\n"},
      {"kill -KILL $PPID", 137, "error: the run has not ended, or was killed"},
  }));
  Sandbox sandbox;
  sandbox.Write("launch", script);
  sandbox.Write("read.py", R"(import xml.etree.ElementTree as xml
suite = xml.parse("report.xml").find("testsuite")
print(*(f"{count}={suite.get(count)}" for count in ("tests", "failures", "errors", "skipped")))
for problem in suite.findall("testcase/*"):
    print(f"{problem.tag}: {problem.get('message')}", problem.text)
)");
  CHECK(sandbox.Run(kBriefRun + " --launcher 'sh launch' --junit report.xml; exit $?") == status);
  CHECK(sandbox.Run("python3 read.py") == 0);
  CHECK_THAT(sandbox.output(), ContainsSubstring(expected));
}

TEST_CASE("pinned migrations are counted for each ordered pair of devices", "[health-check]") {
  // Three streams reach only three of the four devices.
  Sandbox sandbox;
  REQUIRE(sandbox.Run(kProgram + " --runtime simulated --scenario pinned-migration --threads 4 --streams 3 " +
                      "--seconds 0.1 --json report.json") == 0);
  CHECK_THAT(sandbox.output(), ContainsSubstring("Never exercised: ") && ContainsSubstring("3 to 0, 3 to 1, 3 to 2."));
  const Json report = Json::parse(sandbox.Read("report.json"));
  std::set<std::pair<int, int>> pairs;
  int total = 0;
  for (const Json& pair : report.at("pinned_migrations")) {
    pairs.emplace(pair.at("from").get<int>(), pair.at("to").get<int>());
    total += pair.at("count").get<int>();
    if (pair.at("from").get<int>() == 3 || pair.at("to").get<int>() == 3) CHECK(pair.at("count").get<int>() == 0);
  }
  CHECK(pairs.size() == 12);
  CHECK(total == report.at("trials").at(0).at("counts").at("cross_device_reuses").get<int>());
  CHECK(sandbox.Run(kProgram + " summarize report.json") == 0);
  CHECK_THAT(sandbox.output(), ContainsSubstring("3 to 0, 3 to 1, 3 to 2\n"));
}

TEST_CASE("a finding in CUB names its fault and the cure", "[health-check]") {
  RequireAffectedCub();
  const auto [flags, fault, cure] = GENERATE(table<std::string, std::string, std::string>({
      {"cub --scenario device-reuse --threads 2", "race", "Apply the patch (patches/apply DIR)"},
      {"cub --scenario churn --threads 1", "reused-handle", "patches/apply --follow-ups"},
      {"cub-patched --scenario churn --threads 4", "reused-handle", "patches/apply --follow-ups"},
      {"cub-patched --scenario pixel --threads 1 --inject-faults 0.2 --timeout 2", "failed-call",
       "this project's header"},
      {"cub --scenario soak --threads 1 --seconds 0.01 --launcher 'sh -c \"$0\"${IFS}\"$@\";false'", "unknown",
       "suspect the node"},
  }));
  const Result result = Stress("--seconds 30 --allocator " + flags);
  INFO(result.output);
  REQUIRE(result.status == 1);
  CHECK_THAT(result.output, ContainsSubstring("Fault " + fault + ", in 1 of 1") && ContainsSubstring(cure));
  CHECK(Text(result.Finding().at("diagnosis").at("fault")) == fault);
}

/// Stands in for Slurm's commands, on two nodes that are this one.
void FakeSlurm(Sandbox& sandbox) {
  sandbox.Write("sinfo", "#!/bin/sh\necho ${STATE:-idle}\n");
  sandbox.Write("scontrol", "#!/bin/sh\necho \"$@\" > drained\n");
  sandbox.Write("srun", "#!/bin/sh\nshift 3; for rank in $RANKS; do SLURM_PROCID=$rank \"$@\"; done\n");
  REQUIRE(sandbox.Run("chmod +x sinfo scontrol srun") == 0);
}

const std::string kUnderFakeSlurm = "PATH=\"$PWD:$PATH\" ALLOCATOR_STRESS=" + kProgram + " ";

TEST_CASE("the health check drains a node on any status but 0", "[health-check]") {
  const auto [variables, flags, status] = GENERATE(table<std::string, std::string, int>({
      {"", "", 0},
      {"", " --allocator single-lock --seconds 10", 1},
      {"CUDA_VISIBLE_DEVICES= ", " --runtime cuda", 2},
      {"ALLOCATOR_STRESS=./absent ", "", 127},
      {"STATE=drained ", " --frobnicate", 0},
  }));
  Sandbox sandbox;
  FakeSlurm(sandbox);
  CHECK(sandbox.Run(kUnderFakeSlurm + variables +
                    "SLURMD_NODENAME=n1 ALLOCATOR_STRESS_REPORT=report.json '" FARM_FOLDER "/health-check'" +
                    kBriefFlags + flags) == status);
  const std::string order =
      "update NodeName=n1 State=DRAIN Reason=allocator-stress gave status " + std::to_string(status);
  CHECK(sandbox.Read("drained").substr(0, order.size()) == (status == 0 ? "" : order));
}

TEST_CASE("the batch script is clean only if every node has reported", "[health-check]") {
  const auto [ranks, status] = GENERATE(table<std::string, int>({{"0 1", 0}, {"0", 2}}));
  Sandbox sandbox;
  FakeSlurm(sandbox);
  CHECK(sandbox.Run(kUnderFakeSlurm + "SLURM_JOB_ID=7 SLURM_JOB_NUM_NODES=2 RANKS='" + ranks +
                    "' '" FARM_FOLDER "/test-nodes.sbatch'" + kBriefFlags) == status);
}

}  // namespace
}  // namespace stress_test
