// The sound allocators pass, and those with the races are caught.
#include "tests/stress/invocation.hpp"

namespace stress_test {
namespace {

const std::string kCmsShape = " --scenario pinned-migration --threads 32 --streams 16 --devices 4";

void RequireAllClean(const Result& result) {
  INFO(result.output);
  REQUIRE(result.status == 0);
  REQUIRE(result.Count("clean") == result.Count("planned"));
  for (const Json& trial : result.Trials()) {
    const Json& counts = trial.at("counts");
    CHECK(counts.at("cross_stream_reuses").get<int>() > 0);
    CHECK(counts.at("allocations").get<int>() == counts.at("frees").get<int>());
  }
}

int Total(const Result& result, const std::string& count) {
  int total = 0;
  for (const Json& trial : result.Trials()) total += trial.at("counts").at(count).get<int>();
  return total;
}

TEST_CASE("hardened is clean in every scenario", "[hardened]") {
  const std::string mode = GENERATE("", "--attach", "--inject-faults 0.03", "--attach --inject-faults 0.03");
  CAPTURE(mode);
  const Result result = Stress("--threads 4 --seconds 0.15 --jobs 2 " + mode);
  RequireAllClean(result);
  CHECK(result.Count("planned") >= 8);
  for (const char* count : {"graph_launches", "within_set_reuses", "idle_frees"}) CHECK(Total(result, count) > 0);
  CHECK((Total(result, "injected_faults") > 0) == (mode.find("faults") != std::string::npos));
}

TEST_CASE("the heap is clean in every scenario, and is really exercised", "[hardened]") {
  const std::string mode = GENERATE("--attach", "--wait-in-stream --inject-faults 0.03");
  CAPTURE(mode);
  const Result result = Stress("--heap --threads 4 --seconds 0.15 --jobs 2 " + mode);
  RequireAllClean(result);
  CHECK(result.Count("planned") >= 13);
  for (const char* count : {"recut_reuses", "pages_mapped", "pages_unmapped"}) CHECK(Total(result, count) > 0);
  CHECK((Total(result, "injected_faults") > 0) == (mode.find("faults") != std::string::npos));
}

TEST_CASE("on a GPU, contexts runs on the runtime cuda and is skipped on the runtime contexts", "[hardened]") {
  const Result some = Stress("--scenario device-reuse,contexts --threads 2 --seconds 0.1");
  INFO(some.output);
  RequireAllClean(some);
  if (Text(some.Report().at("runtime").at("kind")) == "simulated") {
    CHECK(some.Count("planned") == 2);
    return;
  }
  CHECK(some.Count("planned") == 1);
  CHECK(Text(some.Report().at("skipped").at(0).at("scenario")) == "contexts");
  CHECK_THAT(some.output, ContainsSubstring("skipped: it needs the runtime cuda"));
  CHECK(Stress("--scenario contexts").status == 2);
  RequireAllClean(Stress("--scenario contexts --threads 4 --runtime cuda --devices 1"));
}

TEST_CASE("holding the mutex is clean in CMS's shape", "[races]") {
  const std::string allocator = GENERATE("hardened", "single-lock");
  const Result result = Stress("--allocator " + allocator + kCmsShape + " --trials 4 --seconds 0.2 --jobs 2");
  RequireAllClean(result);
  CHECK(Total(result, "cross_device_reuses") > 0);
}

TEST_CASE("single-lock-racy is caught in CMS's shape", "[races]") {
  const Result result = Stress("--allocator single-lock-racy" + kCmsShape + " --trials 10 --seconds 10 --jobs 2");
  INFO(result.output);
  CHECK(result.status == 1);
  CHECK(result.Count("violation") == 10);
}

TEST_CASE("the device race is caught corrupting data", "[races]") {
  const std::string allocator = GENERATE("single-lock-racy", "cub");
  if (allocator == "cub") RequireAffectedCub();
  const Result result =
      Stress("--allocator " + allocator + " --scenario device-reuse --threads 2 --trials 10 " + "--seconds 5 --jobs 2");
  INFO(result.output);
  CHECK(result.status == 1);
  REQUIRE(result.Count("violation") == 10);
  for (const Json& trial : result.Trials()) CHECK(Text(trial.at("finding").at("kind")) == "corruption");
}

TEST_CASE("a block that is reused across branches which have not joined is caught corrupting data", "[races]") {
  const std::string mode = GENERATE("", "--heap");
  const Result result =
      Stress("--allocator ignores-branches --scenario graphs --threads 2 --trials 4 --seconds 10 --jobs 2 " + mode,
             kFaultyProgram);
  INFO(result.output);
  REQUIRE(result.Count("violation") == 4);
  for (const Json& trial : result.Trials()) CHECK(Text(trial.at("finding").at("kind")) == "corruption");
}

TEST_CASE("holding the mutex cures the device race", "[races]") {
  const std::string allocator = GENERATE("single-lock", "cub-patched");
  if (allocator == "cub-patched") RequireAffectedCub();
  RequireAllClean(Stress("--allocator " + allocator + " --scenario device-reuse --seconds 0.2 --jobs 2"));
}

TEST_CASE("cub is caught without jitter", "[references]") {
  RequireAffectedCub();
  const Result result = Stress("--allocator cub --scenario device-reuse --threads 8 --no-jitter --seconds 120");
  INFO(result.output);
  REQUIRE(result.status == 1);
  CHECK(Text(result.Finding().at("kind")) == "corruption");
}

TEST_CASE("only churn catches an allocator that holds its mutex but compares handles", "[references]") {
  const std::string allocator = GENERATE("single-lock", "cub-patched");
  if (allocator == "cub-patched") RequireAffectedCub();
  const std::string common = "--allocator " + allocator + " --threads 4 --jobs 2";
  RequireAllClean(Stress(common + " --scenario cross-thread,pressure,pixel --seconds 0.15"));
  const Result churn = Stress(common + " --scenario churn --seconds 30");
  INFO(churn.output);
  REQUIRE(churn.status == 1);
  CHECK(Text(churn.Finding().at("kind")) == "corruption");
}

}  // namespace
}  // namespace stress_test
