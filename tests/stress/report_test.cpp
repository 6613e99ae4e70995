#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>

#include "tests/stress/invocation.hpp"

namespace stress_test {
namespace {

const std::string kRacyRun = "--allocator single-lock-racy --scenario device-reuse --threads 2 --seconds 30";

/// Every field of the sample is there, with its type. New fields are allowed.
void CheckShape(const Json& sample, const Json& actual, const std::string& path) {
  INFO(path);
  REQUIRE(std::string(actual.type_name()) == sample.type_name());
  if (sample.is_array() && !sample.empty()) {
    REQUIRE(!actual.empty());
    for (const Json& element : actual) CheckShape(sample.at(0), element, path + "[]");
  }
  if (!sample.is_object()) return;
  for (const auto& field : sample.items()) {
    INFO(field.key());
    REQUIRE(actual.contains(field.key()));
    CheckShape(field.value(), actual.at(field.key()), path + "." + field.key());
  }
}

TEST_CASE("today's report has every field of each format's sample", "[report]") {
  const Json report = Stress(kRacyRun).Report();
  for (const char* file : {SAMPLE_REPORT_1, SAMPLE_REPORT_2}) {
    const Json sample = Json::parse(std::ifstream(file));
    CheckShape(sample, report, "");
    CHECK(Text(report.at("verdict")) == Text(sample.at("verdict")));
  }
  CHECK(report.at("format_version").get<int>() == 2);
  CHECK(Text(report.at("program_version")) == PROJECT_VERSION);
  CHECK(Text(report.at("started")) <= Text(report.at("ended")));
  CHECK(Text(report.at("runtime").at("kind")) == "simulated");
}

TEST_CASE("the report names the driver and each GPU", "[races]") {
  const Json runtime = Stress("--scenario device-reuse --threads 2 --seconds 0.01").Report().at("runtime");
  REQUIRE(runtime.at("gpus").size() == runtime.at("physical_gpus").get<std::size_t>());
  CHECK(Text(runtime.at("driver_cuda")).empty() == runtime.at("gpus").empty());
  for (const Json& gpu : runtime.at("gpus")) {
    CHECK_THAT(Text(gpu.at("uuid")), Catch::Matchers::Matches("GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"));
  }
}

TEST_CASE("the result, the report and the rerun say whether the heap was used", "[report]") {
  const bool heap = GENERATE(false, true);
  const Result result =
      Stress(std::string("--scenario churn --threads 2 --seconds 0.01 ") + (heap ? "--heap" : "--wait-in-stream"));
  INFO(result.output);
  const Json report = result.Report();
  const Json& trial = report.at("trials").at(0);
  CHECK(report.at("settings").at("heap").get<bool>() == heap);
  CHECK(report.at("settings").at("wait_in_stream").get<bool>() == !heap);
  CHECK(report.at("settings").at("decay_ms").is_null());
  CHECK((trial.at("counts").at("pages_mapped").get<int>() > 0) == heap);
  CHECK((result.output.find("verdict. They ran on the heap.") != std::string::npos) == heap);
  CHECK_THAT(Text(trial.at("rerun")), ContainsSubstring(heap ? " --heap" : " --wait-in-stream"));
}

TEST_CASE("the heading, the report and the rerun give the decay", "[report]") {
  const Result result = Stress("--heap --decay-ms 2 --inject-faults 0.01 --scenario churn --threads 2 --seconds 0.1");
  INFO(result.output);
  CHECK(result.status == 0);
  const Json report = result.Report();
  CHECK(report.at("settings").at("decay_ms").get<int>() == 2);
  CHECK_THAT(result.output, ContainsSubstring("decay after 2 ms"));
  CHECK_THAT(Text(report.at("trials").at(0).at("rerun")), ContainsSubstring(" --heap --decay-ms 2"));
}

TEST_CASE("a finding tells who, where and how to see it again", "[report]") {
  const Result result = Stress(kRacyRun + " --seed 42");
  INFO(result.output);
  const Json finding = result.Finding();
  const Json& parties = finding.at("parties");
  REQUIRE(parties.size() >= 2);
  CHECK(parties.at(0).at("stream").get<int>() != parties.at(1).at("stream").get<int>());
  REQUIRE(finding.at("history").size() >= 3);

  const std::string rerun = Text(result.Trials().at(0).at("rerun"));
  for (const std::string& text : {Text(finding.at("block")), Text(finding.at("history").back()), rerun}) {
    CHECK_THAT(result.output, ContainsSubstring(text));
  }
  Sandbox sandbox;
  CHECK(sandbox.Run(rerun + " --json again.json") == 1);
  CHECK(Text(Json::parse(sandbox.Read("again.json")).at("trials").at(0).at("rerun")) == rerun);
}

TEST_CASE("the report replaces the old file instead of writing into it", "[report]") {
  Sandbox sandbox;
  CHECK(sandbox.Run("printf old > report.json && ln report.json held && " + kProgram + " --runtime simulated " +
                    kRacyRun + " --json report.json") == 1);
  CHECK(sandbox.Read("held") == "old");
  CHECK(Json::accept(sandbox.Read("report.json")));
  CHECK(sandbox.Files() == "held report.json ");
}

TEST_CASE("progress rewrites its line on a terminal only", "[report]") {
  const std::string command = kProgram + " --runtime simulated " + kRacyRun;
  Sandbox sandbox;
  CHECK(sandbox.Run(command) == 1);
  CHECK_THAT(sandbox.output(), !ContainsSubstring("\r"));

  const int terminal = posix_openpt(O_RDWR | O_NOCTTY);
  REQUIRE((terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0));
  CHECK(sandbox.Run(command + " 2> " + ptsname(terminal)) == 1);
  std::string shown;
  std::array<char, 256> buffer{};
  for (ssize_t got = 0; (got = read(terminal, buffer.data(), buffer.size())) > 0;) {
    shown.append(buffer.data(), static_cast<std::size_t>(got));
  }
  close(terminal);
  CHECK_THAT(shown, ContainsSubstring("0/1 done"));
}

}  // namespace
}  // namespace stress_test
