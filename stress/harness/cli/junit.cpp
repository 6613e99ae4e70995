#include "stress/harness/cli/junit.hpp"

#include <fmt/format.h>

#include <map>

#include "stress/common/program.hpp"
#include "stress/common/text.hpp"
#include "stress/harness/cli/console.hpp"
#include "stress/harness/trial/scenario.hpp"

namespace stress {
namespace {

struct TestCase {
  std::string name;
  double seconds = 0;
  std::string element;  // "failure", "error" or "skipped"; empty if it passed.
  std::string message;
  std::string detail;
};

const char* ElementFor(Verdict verdict) {
  if (verdict == Verdict::kClean) return "";
  return verdict == Verdict::kViolation ? "failure" : "error";
}

TestCase TestCaseOf(const TrialResult& result, int number) {
  const Outcome& outcome = result.outcome;
  TestCase test{fmt::format("{}, trial {}", NameOfCase(result.spec), number), outcome.seconds,
                outcome.verdict == Verdict::kInterrupted ? "skipped" : ElementFor(outcome.verdict), "", ""};
  if (test.element.empty()) return test;
  test.message = DescribeFailure(result);
  test.detail = DescribeDiagnosis(result.diagnosis) + (outcome.finding ? DescribeEvidence(*outcome.finding) : "") +
                "  rerun: " + result.rerun;
  return test;
}

/// The names leave the seeds out, so that a dashboard can follow a test from run to run.
std::vector<TestCase> TestCasesOf(const Run& run) {
  std::vector<TestCase> tests{{"the whole run", 0, ElementFor(run.verdict()), run.Cause(), ""}};
  std::map<std::string, int> trials;
  for (const TrialResult& result : run.results) tests.push_back(TestCaseOf(result, ++trials[NameOfCase(result.spec)]));
  for (const TrialSpec& spec : run.LeftOut()) {
    const std::string name = NameOfCase(spec);
    if (trials.count(name) == 0) tests.push_back({name + ", trial 1", 0, "skipped", "it has not run", ""});
  }
  for (const auto& [scenario, reason] : run.skipped) tests.push_back({scenario, 0, "skipped", reason, ""});
  return tests;
}

std::string FormatProperties(const Run& run) {
  std::string xml;
  const auto add = [&](const std::string& name, const std::string& value) {
    xml += fmt::format("      <property name=\"{}\" value=\"{}\"/>\n", name, EscapeMarkup(value));
  };
  add("verdict", ToString(run.verdict()));
  add("program_version", ProgramVersion());
  add("rank", std::to_string(run.rank.number));
  add("seed", std::to_string(run.common.seed));
  add("runtime", run.runtime.description);
  const harness::Hardware& hardware = run.runtime.hardware;
  if (!hardware.gpus.empty()) add("driver_version", hardware.driver_version);
  for (std::size_t gpu = 0; gpu < hardware.gpus.size(); ++gpu) add(fmt::format("gpu.{}", gpu), hardware.gpus[gpu].uuid);
  for (const auto& [pair, count] : run.MigrationsOfEveryPair()) {
    add(fmt::format("pinned_migrations.{}.{}", pair.first, pair.second), std::to_string(count));
  }
  return "    <properties>\n" + xml + "    </properties>\n";
}

}  // namespace

std::string FormatJunit(const Run& run) {
  const std::vector<TestCase> tests = TestCasesOf(run);
  const std::string allocator = EscapeMarkup(run.common.subject->name);
  std::map<std::string, std::size_t> counts;
  std::string body;
  for (const TestCase& test : tests) {
    ++counts[test.element];
    body += fmt::format(R"(    <testcase classname="allocator-stress.{}" name="{}" time="{:.3f}")", allocator,
                        EscapeMarkup(test.name), test.seconds);
    body += test.element.empty()
                ? "/>\n"
                : fmt::format(">\n      <{0} message=\"{1}\">{2}</{0}>\n    </testcase>\n", test.element,
                              EscapeMarkup(Printable(test.message)), EscapeMarkup(test.detail));
  }
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
      R"(  <testsuite name="allocator-stress" hostname="{}" timestamp="{}" time="{}" )"
      R"(tests="{}" failures="{}" errors="{}" skipped="{}">)"
      "\n{}{}  </testsuite>\n</testsuites>\n",
      EscapeMarkup(run.rank.host), FormatTimestamp(run.started), (run.ended.value_or(Now()) - run.started).count(),
      tests.size(), counts["failure"], counts["error"], counts["skipped"], FormatProperties(run), body);
}

}  // namespace stress
