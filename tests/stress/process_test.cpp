// The harness outlives whatever happens to a trial's process, and stops cleanly when told to.
#include "tests/stress/invocation.hpp"

namespace stress_test {
namespace {

TEST_CASE("a process that dies is a finding, and the run goes on", "[process]") {
  const auto [flaw, message] = GENERATE(table<std::string, std::string>({
      {"crashes", "signal 11"},
      {"aborts", "signal 6"},
      {"is-killed", "signal 9"},
      {"exits", "exited with status 0 before its report"},
  }));
  const Result result = Faulty(flaw, "--scenario device-reuse --trials 2");
  INFO(result.output);
  CHECK(result.status == 1);
  REQUIRE(result.Count("violation") == 2);
  CHECK(Text(result.Finding().at("kind")) == "crash");
  CHECK_THAT(Text(result.Finding().at("message")), ContainsSubstring(message));
}

TEST_CASE("a crash or hang names the call and the block", "[process]") {
  const auto [flaw, flags, kind] = GENERATE(table<std::string, std::string, std::string>({
      {"crashes", "", "crash"},
      {"hangs", "--timeout 1", "hang"},
  }));
  const Result result = Faulty(flaw, "--scenario device-reuse " + flags);
  INFO(result.output);
  REQUIRE(result.status == 1);
  const Json finding = result.Finding();
  CHECK(Text(finding.at("kind")) == kind);
  CHECK_THAT(Text(finding.at("message")), ContainsSubstring("is in free"));
  CHECK_THAT(Text(finding.at("block")), StartsWith("0x"));
  CHECK_THAT(Text(finding.at("history").back()), ContainsSubstring("free by thread"));
}

TEST_CASE("the watchdog kills a process that is frozen whole", "[process]") {
  const Result result = Faulty("freezes", "--scenario device-reuse --seconds 0.1 --timeout 0.1");
  INFO(result.output);
  REQUIRE(result.status == 1);
  CHECK(Text(result.Finding().at("kind")) == "hang");
}

TEST_CASE("a checker's report is a finding even with exit status 0", "[process]") {
  const Result result = Faulty("prints-sanitizer-report", "--scenario device-reuse --seconds 0.01");
  INFO(result.output);
  REQUIRE(result.status == 1);
  CHECK(Text(result.Finding().at("kind")) == "sanitizer");
  CHECK_THAT(Text(result.Finding().at("output")), ContainsSubstring("ERROR SUMMARY: 3 errors"));
}

TEST_CASE("a launcher runs each trial, and its exit status counts", "[process]") {
  Sandbox sandbox;
  REQUIRE(sandbox.Run(R"(printf 'status=$1; shift; "$@"; echo ran >> runs; exit $status' > launch)") == 0);
  const std::string command = kProgram + " --runtime simulated --scenario churn --threads 2 --seconds 0.01 --trials 2";
  CHECK(sandbox.Run(command + " --launcher 'sh launch 0'") == 0);
  CHECK(sandbox.Read("runs") == "ran\nran\n");
  CHECK(sandbox.Run(command + " --launcher 'sh launch 7'") == 1);
  CHECK_THAT(sandbox.output(), ContainsSubstring("exited with status 7") && ContainsSubstring("'sh launch 7'"));
  CHECK(sandbox.Run(command + " --launcher ./absent") == 2);
  CHECK_THAT(sandbox.output(), ContainsSubstring("cannot start ./absent"));
}

TEST_CASE("a trial that never ran is an error, whatever its launcher did", "[process]") {
  const auto [script, cause] = GENERATE(table<std::string, std::string>({
      {"exit 0", "sh exited with status 0"},
      {"echo no licence >&2; exit 1", "no licence"},
      {"kill -SEGV $$", "signal 11"},
      {"echo ========= ERROR SUMMARY: 1 error", "ERROR SUMMARY"},
      {"exec sleep 100", "was killed after"},
      {R"("$1" --help)", "sh exited with status 0"},
      {R"("$@" --frobnicate)", "--frobnicate"},
  }));
  CAPTURE(script);
  Sandbox sandbox;
  REQUIRE(sandbox.Run("echo '" + script + "' > launch") == 0);
  CHECK(sandbox.Run(kProgram + " --runtime simulated --seconds 0.01 --timeout 0.1 --launcher 'sh launch' " +
                    "--json report.json") == 2);
  CHECK_THAT(sandbox.output(),
             ContainsSubstring("the trial never ran") && ContainsSubstring(cause) && !ContainsSubstring("VIOLATION"));
  CHECK(Text(Json::parse(sandbox.Read("report.json")).at("verdict")) == "error");
}

TEST_CASE("a trial that could not be set up stays an error when its launcher fails too", "[process]") {
  Sandbox sandbox;
  REQUIRE(sandbox.Run(R"(echo 'CUDA_VISIBLE_DEVICES= "$@" --runtime cuda; exit 1' > launch)") == 0);
  CHECK(sandbox.Run(kProgram + " --runtime simulated --launcher 'sh launch'") == 2);
  CHECK_THAT(sandbox.output(), ContainsSubstring("ERROR in") && !ContainsSubstring("VIOLATION"));
}

TEST_CASE("--jobs runs trials at the same time", "[process]") {
  // Neither trial starts until both launchers have.
  Sandbox sandbox;
  REQUIRE(sandbox.Run(R"sh(printf 'echo >> met; until [ $(wc -l < met) = 2 ]; do sleep 0.01; done; "$@"' > meet)sh") ==
          0);
  CHECK(sandbox.Run(kProgram + " --runtime simulated --scenario churn --threads 2 --seconds 0.01 --trials 2 " +
                    "--jobs 2 --timeout 10 --launcher 'sh meet'") == 0);
  CHECK_THAT(sandbox.output(), ContainsSubstring("2 clean"));
}

TEST_CASE("a signal ends the running trial with its checks, and writes the report", "[process]") {
  const std::string flaw = GENERATE("sends-sigint", "sends-sigterm");
  const Result result = Faulty(flaw, "--scenario churn --seconds 100000 --trials 3");
  INFO(result.output);
  CHECK(result.status == 2);
  CHECK(result.Report().at("interrupted").get<bool>());
  CHECK(result.Count("planned") == 3);
  CHECK(result.Count("interrupted") == 1);
  REQUIRE(result.Trials().size() == 1);
  CHECK_THAT(Text(result.Trials().at(0).at("reason")), ContainsSubstring("with its checks passed"));
  CHECK_THAT(result.output, ContainsSubstring("Stopped early"));
}

TEST_CASE("a run that is stopped before any trial ends is not clean", "[process]") {
  Sandbox sandbox;
  REQUIRE(sandbox.Run("printf 'kill -TERM $PPID; exec sleep 100' > stop") == 0);
  CHECK(sandbox.Run(kProgram + " --runtime simulated --launcher 'sh stop' --json report.json") == 2);
  CHECK(Text(Json::parse(sandbox.Read("report.json")).at("verdict")) == "interrupted");
}

}  // namespace
}  // namespace stress_test
