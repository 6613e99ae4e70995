// The scenario soak tells a cache that grows from one that has warmed up, and says how much each reserved.
#include <algorithm>
#include <set>

#include "tests/stress/invocation.hpp"

namespace stress_test {
namespace {

// The shortest soak there is. It still takes its fewest steps, so no test here depends on the machine's speed.
const std::string kShortSoak = "--scenario soak --seconds 0.001";

double Ratio(const Json& footprint) {
  return footprint.at("blocks_reserved").get<double>() / footprint.at("blocks_in_flight").get<double>();
}

double WorstRatio(const Result& result) {
  const Json trials = result.Trials();
  double worst = 0;
  for (const Json& footprint : trials.at(0).at("footprints")) worst = std::max(worst, Ratio(footprint));
  return worst;
}

TEST_CASE("memory that keeps rising, however slowly, is growth", "[soak]") {
  const std::string threads = GENERATE("1", "8");
  const Result result = Faulty("grows-slowly", kShortSoak + " --threads " + threads);
  INFO(result.output);
  REQUIRE(result.status == 1);
  CHECK(Text(result.Finding().at("kind")) == "growth");
  CHECK_THAT(Text(result.Finding().at("message")), ContainsSubstring("on attached streams, by FreeAsync"));
  CHECK(WorstRatio(result) > 6);
}

TEST_CASE("a cache that runs away ends the soak early", "[soak]") {
  const Result result = Faulty("never-reuses", "--scenario soak --seconds 100000 --threads 1");
  INFO(result.output);
  REQUIRE(result.status == 1);
  CHECK(Text(result.Finding().at("kind")) == "growth");
  CHECK(WorstRatio(result) < 65);
}

TEST_CASE("a heap grows if one of the flows that share it does", "[soak]") {
  const Result result = Faulty("never-reuses", kShortSoak + " --threads 1 --heap");
  INFO(result.output);
  REQUIRE(result.status == 1);
  CHECK(Text(result.Finding().at("kind")) == "growth");
  CHECK_THAT(Text(result.Finding().at("message")), ContainsSubstring("on both streams, by all calls"));
}

TEST_CASE("a cache that has levelled off is clean, even a large one", "[soak]") {
  const Result result = Faulty("warms-up-large", kShortSoak + " --threads 1");
  INFO(result.output);
  REQUIRE(result.status == 0);
  CHECK(WorstRatio(result) > 10);
}

TEST_CASE("memory that goes back to the driver is not growth", "[soak]") {
  const Result result = Faulty("never-caches", kShortSoak);
  INFO(result.output);
  REQUIRE(result.status == 0);
  CHECK(WorstRatio(result) <= 1);
}

TEST_CASE("an allocator with only CUB's calls is soaked on plain streams", "[soak]") {
  const Result result = Stress(kShortSoak + " --threads 4 --allocator single-lock");
  INFO(result.output);
  REQUIRE(result.status == 0);
  CHECK_THAT(result.output, ContainsSubstring("pinned, plain") && !ContainsSubstring("pinned, attached"));
}

TEST_CASE("hardened reserves at most four times the blocks in flight", "[soak]") {
  const Result result = Stress(kShortSoak + " --threads " + GENERATE("1", "4"));
  INFO(result.output);
  REQUIRE(result.status == 0);
  const Json trials = result.Trials();
  std::set<std::string> rows;
  for (const Json& footprint : trials.at(0).at("footprints")) {
    CHECK(Ratio(footprint) > 0);
    CHECK(Ratio(footprint) <= 4);
    rows.insert(Text(footprint.at("memory")) + ", " + Text(footprint.at("streams")));
  }
  CHECK(rows == std::set<std::string>{"device, attached", "device, plain", "pinned, attached", "pinned, plain"});
  for (const std::string& row : rows) CHECK_THAT(result.output, ContainsSubstring(row));
}

}  // namespace
}  // namespace stress_test
