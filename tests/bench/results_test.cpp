#include "stress/bench/results.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "stress/bench/clock.hpp"
#include "stress/bench/histogram.hpp"
#include "stress/common/files.hpp"
#include "stress/common/text.hpp"

namespace bench {
namespace {

using Catch::Matchers::ContainsSubstring;

Results ParseJson(const std::string& text) {
  const stress::TemporaryFolder folder;
  stress::WriteAtomically(folder.path() / "report.json", text);
  return ReadResults(folder.path() / "report.json");
}

TEST_CASE("A report of version 1 is read, and written the same", "[results]") {
  const std::string stored = stress::ReadFile(BENCH_SAMPLES "report-v1.json");
  const Results results = ParseJson(stored);
  CHECK(results.cases.at(1).threads == 2);
  CHECK(results.cases.at(1).subjects.at(1).subject == "cub");
  CHECK(results.median_pixel_event.at(0).block_bytes / 100'000 == 906);
  CHECK(FormatJson(results) == stored);
  CHECK_THAT(FormatSummary(results), !ContainsSubstring("longest"));
}

TEST_CASE("A report of version 1 with tails and requests is read, shown, and written the same", "[results]") {
  const std::string stored = stress::ReadFile(BENCH_SAMPLES "report-v1-tails.json");
  Results results = ParseJson(stored);
  CHECK(FormatJson(results) == stored);

  Case& one = results.cases.at(0);
  Measurement& ours = one.subjects.at(0);
  ours.p999_ns = 4321;
  ours.longest_ns = 18e6;
  ours.longest_warm_ns = 7e3;
  ours.peak_bytes = 600;
  ours.peak_requested_bytes = 400;
  ours.own_stream_share = 0.125;
  one.subjects.at(1).longest_ns = 9e6;
  CHECK_THAT(FormatCase(one), ContainsSubstring("4321       18000     7.00     600 B\n") &&
                                  ContainsSubstring("400 B               1.50             12.5%\n"));
  CHECK_THAT(FormatSummary(results), ContainsSubstring("16     2.00        -        -        -        -\n"));
}

TEST_CASE("Other versions and other files are refused", "[results]") {
  CHECK_THROWS_WITH(ParseJson(R"({"format_version": 2})"), ContainsSubstring("format_version is 2"));
  CHECK_THROWS_WITH(ParseJson(R"({"format_version": 1})"), ContainsSubstring("'runtime' not found"));
  CHECK_THROWS_WITH(ParseJson(R"({"format_version": 1, "trials": []})"), ContainsSubstring("of allocator-stress"));

  Results crowded;
  crowded.cases.push_back({"pairs", "device", "pairs", 1, 0.05, std::vector<Measurement>(101)});
  CHECK_THROWS_WITH(ParseJson(FormatJson(crowded)), ContainsSubstring("limit of 100 allocators"));
}

TEST_CASE("Ratios and the chart follow the rates", "[results]") {
  Results results;
  results.runtime = "<GPU>";
  results.cases.push_back({"pairs", "device", "pairs", 16, 0.05, {{"hardened", {}, 5000}, {"cub", {}, 200}}});
  results.cases[0].subjects[0].peak_bytes = 330;
  results.cases[0].subjects[1].peak_bytes = 300;
  CHECK_THAT(FormatSummary(results),
             ContainsSubstring("16     25.0        -") && ContainsSubstring("16     1.10        -"));

  // The axis runs from 100 at y = 244 to 10,000 at y = 30.
  CHECK_THAT(DrawChart(results), ContainsSubstring(R"(cy="62.2" r="2.5" fill="#0072b2")") &&
                                     ContainsSubstring(R"(cy="211.8" r="2.5" fill="#d55e00")") &&
                                     ContainsSubstring("&#60;GPU&#62;"));
}

TEST_CASE("The table and the chart of peaks follow the runs", "[results]") {
  Results results;
  results.cases.push_back({"<pairs>", "device", "pairs", 16, 0.05, {{"heap", {}, 1000}, {"hardened", {}, 1250}}});
  CHECK_THROWS_WITH(DrawPeaksChart(results), ContainsSubstring("both a peak and a rate"));

  results.sequences.push_back({"random", "device", 1, {{"heap", {{7, 100, 900}, {5, 200, 400}, {1, 100, 110}}}}});
  results.sequences.push_back({"growing", "device", 1, {{"heap", {{3, 100, 101}}}}});
  results.sequences.push_back({"cold-start", "pinned", 1, {{"heap", {{3, 100, 3000}}}}});
  results.pinned_miss.push_back({"heap", {{300, 0.5}}});
  results = ParseJson(FormatJson(results));
  CHECK_THAT(FormatSummary(results), ContainsSubstring("2.00 (5.00)   1.01 (3.00)  30.00 (3.00)") &&
                                         ContainsSubstring("16    0.800        -") && ContainsSubstring(" 0.500\n"));
  // The worst median is 2, halfway up an axis from 1 at y = 244 to 4 at y = 30. A cold start does not count.
  CHECK_THAT(DrawPeaksChart(results), ContainsSubstring(R"(cx="60.0" cy="137.0")") &&
                                          ContainsSubstring("&#60;pairs&#62;") && !ContainsSubstring("hardened"));

  results.pinned_miss[0].runs.clear();
  CHECK_THROWS_WITH(ParseJson(FormatJson(results)), ContainsSubstring("heap has no runs"));
}

TEST_CASE("CPU times and probes reach the report and the tables", "[results]") {
  Results results;
  results.cases.push_back({"pixel", "device", "events", 16, 0.05, {{"hardened", {}, 10}, {"none", {}, 10}}});
  results.cases[0].subjects[0].cpu_ns = {9000, 7000, 1000};
  results.cases[0].subjects[0].waiting_cpu_ns = {4000, 4000, 500};
  results.cases[0].subjects[1].cpu_ns = {2000};
  results.probes.push_back(
      {"graph-limit", {{"heap", {{{"successes", 1000}}, {{"successes", 999}}, {{"successes", 2}}}}}});
  results = ParseJson(FormatJson(results));
  CHECK_THAT(FormatCase(results.cases[0]), ContainsSubstring("7.00     4.00") && ContainsSubstring("2.00        -"));
  CHECK_THAT(FormatSummary(results),
             ContainsSubstring("-     1.50        -") && ContainsSubstring("999         2      1000      3\n"));
}

TEST_CASE("Quantiles are right to within a bucket", "[results]") {
  Histogram small;
  Histogram large;
  for (std::uint64_t value = 1; value <= 50; ++value) small.Add(value);
  for (std::uint64_t value = 1; value <= 49; ++value) large.Add(value * 100'000);
  large.Add(UINT64_MAX);
  small += large;
  CHECK(small.Quantile(0.5) == 50);
  CHECK(small.Quantile(0.99) <= 4'900'000);
  CHECK(small.Quantile(0.99) > 4'900'000 / 32 * 31);
  CHECK(small.Largest() == UINT64_MAX);
  CHECK(small.Quantile(1) > UINT64_MAX / 32 * 31);
}

TEST_CASE("Medians and numbers", "[results]") {
  CHECK(Median({9, 1, 4}) == 4);
  CHECK(Median({9, 1, 4, 2}) == 3);
  CHECK(stress::Rounded(0.012345) == "0.0123");
  CHECK(stress::WithPrefix(999'700) == "1.00 M");
  CHECK(stress::FormatBytes(256) == "256 B");
}

}  // namespace
}  // namespace bench
