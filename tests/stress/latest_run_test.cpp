// The report and the exit status are about the latest run, however that ended.
#include "tests/stress/invocation.hpp"

namespace stress_test {
namespace {

const std::string kWithFakeDriver = "LD_LIBRARY_PATH='" FAKE_DRIVER_FOLDER "' ";

/// A launcher that lets `trials` trials run, and then runs a command in place of the next.
std::string AfterTrials(const Sandbox& sandbox, int trials, const std::string& command) {
  sandbox.Write("after", "echo >> launched; [ $(wc -l < launched) -le " + std::to_string(trials) +
                             " ] && exec \"$@\"\n" + command);
  return " --launcher 'sh after'";
}

TEST_CASE("a run that cannot start replaces the clean report before it", "[latest-run]") {
  const auto [prefix, flags, cause] = GENERATE(table<std::string, std::string, std::string>({
      {"CUDA_VISIBLE_DEVICES= ", " --runtime cuda", "no usable GPU"},
      {"TMPDIR=absent ", "", "No such file or directory"},
  }));
  Sandbox sandbox;
  REQUIRE(sandbox.Run(kBriefRun + " --json report.json") == 0);
  CHECK(sandbox.Run(prefix + kBriefRun + flags + " --json report.json") == 2);
  CHECK(sandbox.Run(kProgram + " summarize report.json") == 2);
  CHECK_THAT(sandbox.output(), ContainsSubstring("Proved nothing:") && ContainsSubstring(cause));
}

TEST_CASE("a run that is killed leaves its trials so far, and fails the farm", "[latest-run]") {
  const auto [trials, flags, verdict, heading] = GENERATE(table<int, std::string, std::string, std::string>({
      {0, "", "unfinished", "Unfinished:"},
      {2, "", "unfinished", "after 2 of 3 trials"},
      {1, " --allocator single-lock --seconds 30", "violation", "Failed:"},
  }));
  Sandbox sandbox;
  REQUIRE(sandbox.Run(kBriefRun + " --json report.json") == 0);
  CHECK(sandbox.Run(kBriefRun + flags + " --trials 3 --json report.json" +
                    AfterTrials(sandbox, trials, "kill -KILL $PPID")) != 0);
  const Json report = Json::parse(sandbox.Read("report.json"));
  CHECK(Text(report.at("verdict")) == verdict);
  CHECK(report.at("trials").size() == static_cast<std::size_t>(trials));
  CHECK(sandbox.Run(kProgram + " summarize report.json") == 1);
  CHECK_THAT(sandbox.output(), ContainsSubstring(heading) && ContainsSubstring("Result: failed."));
  CHECK(report.at("ended").is_null());
}

TEST_CASE("a stopped run is clean only if each case has run", "[latest-run]") {
  const auto [signal, trials, status] = GENERATE(table<std::string, int, int>(
      {{"TERM", 1, 2}, {"INT", 1, 2}, {"HUP", 1, 2}, {"USR2", 1, 2}, {"TERM", 2, 0}, {"HUP", 2, 0}}));
  CAPTURE(signal, trials);
  Sandbox sandbox;
  CHECK(sandbox.Run("env --default-signal " + kBriefRun + " --threads 3 --trials 5 --json report.json" +
                    AfterTrials(sandbox, trials, "kill -" + signal + " $PPID; exec sleep 100")) == status);
  CHECK_THAT(sandbox.output(), ContainsSubstring(status == 0 ? "Result: clean." : "Result: interrupted."));
  CHECK((sandbox.output().find("Left out:\n  churn             at 3 threads\n") != std::string::npos) == (status != 0));
  CHECK(sandbox.Run(kProgram + " summarize report.json") == status);
}

TEST_CASE("a hang-up does not stop a run under nohup", "[latest-run]") {
  Sandbox sandbox;
  CHECK(sandbox.Run("nohup " + kBriefRun + " --threads 3" + AfterTrials(sandbox, 0, R"(kill -HUP $PPID; exec "$@")")) ==
        0);
  CHECK_THAT(sandbox.output(), ContainsSubstring("2 clean") && !ContainsSubstring("Stopped"));
}

TEST_CASE("a driver that fails to start is an error, and no reason to simulate", "[latest-run]") {
  const std::string error = GENERATE("100", "803", "999");
  const std::string runtime = GENERATE("auto", "cuda");
  Sandbox sandbox;
  CHECK(sandbox.Run("unset CUDA_VISIBLE_DEVICES; FAKE_DRIVER_ERROR=" + error + " " + kWithFakeDriver + kBriefRun +
                    " --json report.json --runtime " + runtime) == 2);
  const std::string cause = "error " + error + ", the driver's own words";
  CHECK_THAT(sandbox.output(), ContainsSubstring(cause) && !ContainsSubstring("simulat"));
  CHECK_THAT(sandbox.Read("report.json"), ContainsSubstring(cause));
}

TEST_CASE("auto simulates beside a stub or hidden GPUs, but not beside a driver that cannot load", "[latest-run]") {
  const std::string automatic = kBriefRun + " --runtime auto";
  Sandbox sandbox;
  CHECK(sandbox.Run("FAKE_DRIVER_ERROR=34 " + kWithFakeDriver + automatic) == 0);
  CHECK(sandbox.Run("FAKE_DRIVER_ERROR=100 CUDA_VISIBLE_DEVICES=-1 " + kWithFakeDriver + automatic) == 0);
  CHECK(sandbox.Run("FAKE_DRIVER_ERROR=100 CUDA_VISIBLE_DEVICES=0 " + kWithFakeDriver + automatic) == 2);
  sandbox.Write("libcuda.so.1", "cut short");
  CHECK(sandbox.Run("LD_LIBRARY_PATH=. " + automatic) == 2);
  CHECK_THAT(sandbox.output(), ContainsSubstring("fails to start: ./libcuda.so.1"));
}

TEST_CASE("settings that were exported for another program are ignored", "[latest-run]") {
  Sandbox sandbox;
  sandbox.Write("trace.csv", "the user's");
  CHECK(sandbox.Run("CACHING_ALLOCATOR_OPTIONS=max_cached_bytes=0 CACHING_ALLOCATOR_TRACE=trace.csv " + kBriefRun) ==
        0);
  CHECK_THAT(sandbox.output(),
             ContainsSubstring("ignoring the exported CACHING_ALLOCATOR_OPTIONS, CACHING_ALLOCATOR_TRACE"));
  CHECK(sandbox.Read("trace.csv") == "the user's");
  CHECK(sandbox.Files() == "trace.csv ");
}

TEST_CASE("a report on standard output is alone there, and is added to a log", "[latest-run]") {
  const std::string name = GENERATE("-", "/dev/stdout");
  Sandbox sandbox;
  sandbox.Write("job.log", "earlier\n");
  CHECK(sandbox.Run("SLURM_PROCID=1 " + kBriefRun + " --json " + name + " >> job.log") == 0);
  CHECK_THAT(sandbox.output(), ContainsSubstring("Result: clean."));
  const std::string log = sandbox.Read("job.log");
  REQUIRE_THAT(log, StartsWith("earlier\n"));
  CHECK(Text(Json::parse(log.substr(log.find('\n'))).at("verdict")) == "clean");
  CHECK(sandbox.Files() == "job.log ");
}

TEST_CASE("a write that fails is a failure", "[latest-run]") {
  const std::string flags = GENERATE(" --json /dev/full", " --junit - > /dev/full", " > /dev/full");
  CAPTURE(flags);
  Sandbox sandbox;
  CHECK(sandbox.Run(kBriefRun + flags) == 2);
  CHECK_THAT(sandbox.output(), ContainsSubstring("cannot write") && !ContainsSubstring("Result: clean"));
}

TEST_CASE("what a trial prints cannot drive the terminal", "[latest-run]") {
  const std::string before = GENERATE("", "\"$@\"; ");
  Sandbox sandbox;
  sandbox.Write("launch", before + R"(printf '\033[2Jgone\r'; exit 1)");
  CHECK(sandbox.Run(kBriefRun + " --launcher 'sh launch'") == (before.empty() ? 2 : 1));
  CHECK_THAT(sandbox.output(),
             ContainsSubstring(R"(\x1b[2Jgone)") && !ContainsSubstring("\x1b") && !ContainsSubstring("\r"));
}

}  // namespace
}  // namespace stress_test
