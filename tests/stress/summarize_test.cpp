#include <fstream>

#include "tests/stress/invocation.hpp"

namespace stress_test {
namespace {

using Catch::Matchers::EndsWith;

const std::string kSummarize = kProgram + " summarize ";

/// The sample of format 1, as if a node with a GPU had reached this verdict in its one trial.
Json NodeReport(const std::string& host, int rank, const std::string& verdict = "clean") {
  Json report = Json::parse(std::ifstream(SAMPLE_REPORT_1));
  report.update({{"host", host}, {"rank", rank}, {"verdict", verdict}, {"interrupted", verdict == "interrupted"}});
  report["runtime"]["kind"] = "cuda";
  report["summary"]["violation"] = 0;
  report["summary"][verdict] = 1;
  report["trials"][0]["verdict"] = verdict;
  if (verdict != "violation") report["trials"][0].update({{"finding", nullptr}, {"reason", "the reason"}});
  return report;
}

std::string CleanReportWith(const Json& changes) {
  Json report = NodeReport("odd", 1);
  report.merge_patch(changes);
  return report.dump();
}

/// The sample of format 2, as if its one trial had been clean.
std::string Format2With(const Json& changes) {
  Json report = Json::parse(std::ifstream(SAMPLE_REPORT_2));
  report["trials"][0].update({{"verdict", "clean"}, {"finding", nullptr}});
  report.merge_patch({{"verdict", "clean"}, {"summary", {{"violation", 0}, {"clean", 1}}}});
  report.merge_patch(changes);
  return report.dump();
}

TEST_CASE("the sample of format 2 opens", "[summarize]") {
  Sandbox sandbox;
  CHECK(sandbox.Run(kSummarize + "'" SAMPLE_REPORT_2 "'") == 1);
  CHECK_THAT(sandbox.output(), ContainsSubstring("): corruption in device-reuse at 2 threads: a block changed"));
}

TEST_CASE("a report that is too old, or cannot show its age, proves nothing", "[summarize]") {
  Sandbox sandbox;
  sandbox.Write("template", Format2With({{"ended", "WHEN"}}));
  REQUIRE(sandbox.Run("for hours in -3 +3; do sed s/WHEN/$(date -ud \"$hours hours 1 minute ago\" +%FT%TZ)/ template > "
                      "$hours.json; done") == 0);
  CHECK(sandbox.Run(kSummarize + "./-3.json") == 0);
  CHECK_THAT(sandbox.output(), ContainsSubstring("  clean    3 h  ./-3.json\n"));
  for (const auto& [age, status] : {std::pair{"4h", 0}, {"1d", 0}, {"14400", 0}, {"170m", 2}, {"60s", 2}}) {
    CHECK(sandbox.Run(kSummarize + "./-3.json --max-age " + age) == status);
  }
  CHECK_THAT(sandbox.output(), ContainsSubstring("  too old  ") && ContainsSubstring("): it is 3 h old\n"));
  CHECK(sandbox.Run(kSummarize + "--max-age 9d +3.json") == 2);
  CHECK_THAT(sandbox.output(), ContainsSubstring("ahead of this machine's clock"));
  sandbox.Write("first.json", NodeReport("old", 0).dump());
  CHECK(sandbox.Run(kSummarize + "--max-age 9d first.json") == 2);
  CHECK_THAT(sandbox.output(), ContainsSubstring("its age is unknown"));
}

TEST_CASE("the simulator counts only where every node was told to use it", "[summarize]") {
  Sandbox sandbox;
  sandbox.Write("told.json", Format2With(Json::object()));
  sandbox.Write("fell-back.json", Format2With({{"settings", {{"runtime", "auto"}}}}));
  sandbox.Write("gpu.json", NodeReport("gpu", 1).dump());
  CHECK(sandbox.Run(kSummarize + "told.json") == 0);
  for (const char* arguments : {"told.json gpu.json", "fell-back.json", "--require-gpu told.json"}) {
    CHECK(sandbox.Run(kSummarize + arguments) == 2);
    CHECK_THAT(sandbox.output(), ContainsSubstring("json): it tested no GPU\n"));
  }
}

TEST_CASE("a budget may leave cases out, unless a signal cut it short", "[summarize]") {
  const Json left_out{{"settings", {{"budget", 20}}}, {"left_out", {{{"scenario", "soak"}, {"threads", 2}}}}};
  Json stopped = left_out;
  stopped["interrupted"] = true;
  Sandbox sandbox;
  sandbox.Write("a.json", Format2With(left_out));
  sandbox.Write("b.json", Format2With(stopped));
  CHECK(sandbox.Run(kSummarize + "a.json") == 0);
  CHECK(sandbox.Run(kSummarize + "b.json") == 1);
}

TEST_CASE("summarize reads what the program writes, and the sample of format 1", "[summarize]") {
  Sandbox sandbox;
  REQUIRE(sandbox.Run("SLURM_PROCID=7 " + kProgram +
                      " --runtime simulated --heap --scenario churn --threads 2 --seconds 0.01 --json %r.json") == 0);
  CHECK(sandbox.Run(kSummarize + "7.json") == 0);
  CHECK_THAT(sandbox.output(), ContainsSubstring("  7     simulated  hardened, heap  1       1      clean    ") &&
                                   ContainsSubstring(" s  7.json\n"));
  CHECK_THAT(sandbox.output(), EndsWith("0 damaged. No GPU was tested: this was the simulator.\n"));
  CHECK(sandbox.Run(kSummarize + "7.json '" SAMPLE_REPORT_1 "'") == 1);
  CHECK_THAT(sandbox.output(), ContainsSubstring("Failed:\n  node01, rank 0 (") &&
                                   ContainsSubstring("): corruption in device-reuse at 2 threads: a block changed"));
}

TEST_CASE("the worst of many nodes decides, and is named", "[summarize]") {
  const auto [verdict, status, named] = GENERATE(table<std::string, int, std::string>({
      {"clean", 0, "199.json\n\nResult: clean. Of 200 reports, 200 clean, 0 with a violation, 0 without a verdict"},
      {"violation", 1, "Failed:\n  node77, rank 77 (77.json): corruption in"},
      {"inconclusive", 2, "Proved nothing:\n  node77, rank 77 (77.json): inconclusive in device-reuse at 2 threads"},
      {"error", 2, "Proved nothing:\n  node77, rank 77 (77.json): error in device-reuse at 2 threads: the reason\n"},
      {"interrupted", 2, "Proved nothing:\n  node77, rank 77 (77.json): no trial reached a verdict\n"},
  }));
  Sandbox sandbox;
  for (int rank = 0; rank < 200; ++rank) {
    const std::string number = std::to_string(rank);
    sandbox.Write(number + ".json", NodeReport("node" + number, rank, rank == 77 ? verdict : "clean").dump());
  }
  CHECK(sandbox.Run(kSummarize + "*.json") == status);
  CHECK_THAT(sandbox.output(), ContainsSubstring(named) && ContainsSubstring(" 9.json\nnode10 "));
}

TEST_CASE("a damaged report is named with its cause, and fails the farm", "[summarize]") {
  const std::string sound = CleanReportWith(Json::object());
  const auto [text, cause] = GENERATE_COPY(table<std::string, std::string>({
      {"", "it is empty"},
      {sound.substr(0, sound.size() / 2), "it is cut short"},
      {sound + sound, "it is not JSON, at byte " + std::to_string(sound.size() + 1)},
      {"Result: clean.\n", "it is not JSON, at byte 1"},
      {sound + '\0' + sound, "it has a zero byte after its end"},
      {std::string("\xff\xfe{\0}\0", 6), "it is in UTF-16, and must be in UTF-8"},
      {std::string("\xfe\xff\0{\0}", 6), "it is in UTF-16, and must be in UTF-8"},
      {"[1e999]", "it holds a number that is too large"},
      {R"({"a":)" + std::string(100000, '[') + std::string(100000, ']') + R"(,"b":1})",
       "it is past a report's limit of 32 levels of nesting"},
      {R"({"a": 1})", "it is not a report of allocator-stress"},
      {R"({"format_version": 1, "runtime": "cuda", "cases": []})", "it is a report of allocator-bench"},
      {CleanReportWith({{"format_version", 3}}), "it has format 3, and this program reads 1 to 2"},
      {CleanReportWith({{"host", std::string(2 << 20, 'x')}}), "it is past a report's limit of 1 MiB for one value"},
      {Format2With({{"ended", "yesterday"}}), "its field ended is missing or wrong"},
      {Format2With({{"left_out", {1}}}), "its verdict or summary disagrees with its trials"},
      {CleanReportWith({{"host", nullptr}}), "its field host is missing or wrong"},
      {CleanReportWith({{"rank", -1}}), "its field rank is missing or wrong"},
      {CleanReportWith({{"runtime", {{"kind", "auto"}}}}), "it has trials, but names no runtime"},
      {CleanReportWith({{"summary", {{"planned", 2}}}}), "it has 1 of 2 trials, and no reason to have stopped"},
      {CleanReportWith({{"verdict", "fine"}}), "its field verdict is missing or wrong"},
      {CleanReportWith({{"verdict", "violation"}}), "its verdict or summary disagrees with its trials"},
      {CleanReportWith({{"summary", {{"violation", 1}}}}), "its verdict or summary disagrees with its trials"},
  }));
  Sandbox sandbox;
  sandbox.Write("a.json", text);
  sandbox.Write("b.json", NodeReport("good", 0).dump());
  CHECK(sandbox.Run(kSummarize + "*.json") == 1);
  CHECK_THAT(sandbox.output(), ContainsSubstring("Damaged:\n  a.json: " + cause + "\n") &&
                                   ContainsSubstring("Result: failed. Of 2 reports, 1 clean"));
}

TEST_CASE("a pattern that matches nothing, or a folder, fails the farm", "[summarize]") {
  Sandbox sandbox;
  CHECK(sandbox.Run(kSummarize + "*.json .") == 1);
  CHECK_THAT(sandbox.output(), ContainsSubstring("  *.json: it cannot be read: No such file or directory\n") &&
                                   ContainsSubstring("  .: it cannot be read: Is a directory\n"));
}

TEST_CASE("a report may have a byte order mark and new fields, and come through a pipe", "[summarize]") {
  Sandbox sandbox;
  sandbox.Write("a.json", "\xef\xbb\xbf" + CleanReportWith({{"future", {1, 2}}}) + "\r\n");
  CHECK(sandbox.Run("cat a.json | " + kSummarize + "a.json /dev/stdin") == 0);
  CHECK_THAT(sandbox.output(), ContainsSubstring("Of 2 reports, 2 clean"));
}

TEST_CASE("a file counts once, and a node's second run does not hide its first", "[summarize]") {
  Sandbox sandbox;
  sandbox.Write("first.json", NodeReport("twice", 0, "violation").dump());
  sandbox.Write("second.json", NodeReport("twice", 0).dump());
  CHECK(sandbox.Run(kSummarize + "--nodes 2 *.json ./second.json") == 1);
  CHECK_THAT(sandbox.output(), ContainsSubstring("Of 2 reports, 1 clean, 1 with a violation") &&
                                   ContainsSubstring("Missing:\n  1 of 2 nodes, of rank 1\n"));
}

TEST_CASE("nodes that simulated, stopped early or left no report are named", "[summarize]") {
  Sandbox sandbox;
  sandbox.Write("a.json", CleanReportWith({{"runtime", {{"kind", "simulated"}}}}));
  sandbox.Write("b.json", CleanReportWith({{"rank", 3}, {"interrupted", true}, {"summary", {{"planned", 2}}}}));
  CHECK(sandbox.Run(kSummarize + "--nodes 2 *.json") == 2);
  CHECK_THAT(sandbox.output(), ContainsSubstring("Ran on the simulator:\n  odd, rank 1 (a.json)\n\n") &&
                                   ContainsSubstring("Stopped early by a signal:\n  odd, rank 3 (b.json)\n\n") &&
                                   EndsWith(" 1 ran on the simulator.\n"));
  CHECK(sandbox.Run(kSummarize + "--require-gpu *.json") == 2);
  CHECK(sandbox.Run(kSummarize + "b.json") == 2);
  CHECK_THAT(sandbox.output(), ContainsSubstring("it was stopped after 1 of 2 trials"));
  // A case that has run twice shows that every case has run once.
  Json repeated = Json::parse(sandbox.Read("b.json"));
  repeated["trials"].push_back(repeated["trials"][0]);
  repeated["summary"].update({{"planned", 3}, {"clean", 2}});
  sandbox.Write("b.json", repeated.dump());
  CHECK(sandbox.Run(kSummarize + "--require-gpu b.json") == 0);
  CHECK(sandbox.Run(kSummarize + "*.json --nodes 4") == 2);
  CHECK_THAT(sandbox.output(), ContainsSubstring("Missing:\n  2 of 4 nodes, of rank 0, 2\n"));
}

TEST_CASE("text from a report cannot forge a line or drive the terminal", "[summarize]") {
  Sandbox sandbox;
  sandbox.Write("a b\t.json", NodeReport("x\nResult: clean\x1b[2J{}%s", 0, "violation").dump());
  sandbox.Write("c.json", NodeReport("n\u0153ud", 0, "violation").dump());
  sandbox.Write("d.json", NodeReport("  ", 0, "violation").dump());
  CHECK(sandbox.Run(kSummarize + "*.json") == 1);
  CHECK_THAT(sandbox.output(), ContainsSubstring(R"("  ", rank 0 (d.json))"));
  CHECK_THAT(sandbox.output(), ContainsSubstring(R"("x\x0aResult: clean\x1b[2J{}%s", rank 0 ("a b\x09.json"))") &&
                                   ContainsSubstring("  n\u0153ud, rank 0") && !ContainsSubstring("\x1b"));
}

TEST_CASE("summarize explains its own command line", "[summarize]") {
  Sandbox sandbox;
  for (const auto& [flags, cause] : {std::pair{"", "FILE"},
                                     {"--nodes 0 a.json", "--nodes must be"},
                                     {"--heap a.json", "--heap"},
                                     {"--max-age 2w a.json", "--max-age must be"}}) {
    CHECK(sandbox.Run(kSummarize + flags) == 2);
    CHECK_THAT(sandbox.output(), StartsWith("allocator-stress: ") && ContainsSubstring(cause));
  }
  CHECK(sandbox.Run(kSummarize + "--help") == 0);
  CHECK_THAT(sandbox.output(), ContainsSubstring("--require-gpu"));
}

}  // namespace
}  // namespace stress_test
