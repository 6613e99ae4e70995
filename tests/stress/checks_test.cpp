// Every check fails for an allocator with the flaw that it looks for.
#include "tests/stress/invocation.hpp"

namespace stress_test {
namespace {

struct Catchable {
  std::string flaw, flags, kind, message;
};

TEST_CASE("each flaw gives its finding", "[checks]") {
  const auto [flaw, flags, kind, message] = GENERATE(values<Catchable>({
      // At some seeds, pressure sees this flaw as corruption first.
      {"hands-out-live", "--scenario pressure --threads 1 --devices 1 --seed 1", "overlap", "still live"},
      {"hands-out-live", "--scenario soak --devices 1", "overlap", "still live"},
      {"short-blocks", "--scenario pixel --devices 1", "overlap", "overlap a live block"},
      {"ignores-record-stream", "--scenario record-stream", "corruption", "changed while in use"},
      {"frees-on-first-stream", "--scenario record-stream", "corruption", "changed while in use"},
      {"pinned-in-stream-order", "--scenario pinned-async", "corruption", "changed while in use"},
      {"pinned-in-stream-order", "--scenario pinned-migration", "corruption", "changed while in use"},
      {"ignores-attach", "--scenario churn --attach --threads 1", "cuda-error", "free returned"},
      {"fails-free", "--scenario device-reuse", "cuda-error", "free returned cudaErrorInvalidValue"},
      {"invents-out-of-memory", "--scenario pressure", "cuda-error", "allocate returned cudaErrorMemoryAllocation"},
      {"succeeds-with-null", "--scenario device-reuse", "contract", "pointer that is null"},
      {"keeps-pointer-on-failure", "--scenario device-reuse --inject-faults 0.5", "contract", "not null"},
      {"changes-device", "--scenario device-reuse", "contract", "changed the current device from 0 to 3"},
      {"binds-primary", "--scenario contexts", "contract", "free changed the current context from 0x"},
      {"binds-when-none", "--scenario contexts", "contract", "free changed the current context from none"},
      {"statistics-bind-primary", "--scenario contexts", "contract", "GetStatistics changed the current context"},
      {"pinned-in-stream-order", "--scenario contexts", "corruption", "changed while in use"},
      {"ignores-record-stream", "--scenario contexts", "corruption", "changed while in use"},
      {"leaks-pinned", "--scenario contexts --seconds 0.01", "leak", "2 pinned blocks"},
      {"gives-up-when-full", "--scenario pressure", "contract", "out of device memory with every block freed"},
      {"miscounts-live", "--scenario device-reuse", "accounting", "1 live bytes"},
      {"overcounts-cached", "--scenario device-reuse", "accounting", "but holds"},
      {"undercounts-cached", "--scenario device-reuse", "accounting", "counts 0 cached bytes but holds"},
      {"ignores-flush", "--scenario device-reuse", "accounting", "after FreeAllCached"},
      {"ignores-cap", "--scenario pressure", "accounting", "over its cap"},
      {"leaks-device", "--scenario device-reuse", "leak", "left 2 device blocks"},
      {"leaks-pinned", "--scenario device-reuse", "leak", "2 pinned blocks"},
      {"leaks-event", "--scenario device-reuse", "leak", "2 events"},
      {"misuses-event", "--scenario device-reuse", "misuse", "destroyed event"},
      {"fences-own-thread", "--scenario cross-thread", "corruption", "changed while in use"},
      {"idle-at-once", "--scenario cross-thread", "corruption", "changed while in use"},
      {"idle-calls-cuda", "--scenario pixel", "contract", "FreeIdle made a CUDA call"},
      {"idle-fails-in-host-function", "--scenario cross-thread", "cuda-error", "FreeIdle in a host function returned"},
      {"ignores-record-stream", "--scenario graphs", "corruption", "changed while in use"},
      {"frees-on-first-stream", "--heap --scenario graphs", "corruption", "changed while in use"},
      {"ignores-graphs", "--scenario graphs", "overlap", "a graph that still lives"},
      {"one-set-for-all", "--scenario graphs --devices 1", "overlap", "beyond that graph and its set"},
      {"parallel-bodies-share", "--scenario graphs", "overlap", "may run at the same time"},
      {"parallel-bodies-share-untold", "--heap --scenario graphs", "overlap", "may run at the same time"},
      {"parent-shares-with-bodies", "--scenario graphs", "corruption", "changed while in use"},
      {"spoils-captures", "--scenario graphs", "cuda-error", "cudaErrorStreamCapture"},
      {"stays-relaxed", "--scenario graphs", "contract", "changed the thread's capture mode"},
      {"keeps-temporaries", "--scenario graphs --timeout 2", "leak", "after its last graph ended"},
      {"merges-busy", "--heap --scenario device-reuse --devices 1", "corruption", "changed while in use"},
      {"merges-busy", "--heap --scenario pinned-migration", "corruption", "changed while in use"},
      {"merges-busy", "--heap --scenario split-merge --devices 1", "corruption", "changed while in use"},
      {"short-blocks", "--heap --scenario pixel --devices 1", "overlap", "overlap a live block"},
      {"ignores-record-stream", "--heap --scenario record-stream", "corruption", "changed while in use"},
      {"pinned-in-stream-order", "--heap --scenario split-merge", "corruption", "changed while in use"},
      {"gives-up-when-full", "--heap --scenario pressure", "contract", "out of device memory with every block freed"},
      {"overcounts-reserved", "--heap --scenario device-reuse", "accounting", "reserved bytes but holds"},
      {"undercounts-reserved", "--heap --scenario device-reuse", "accounting", "reserved bytes but holds"},
      {"ignores-flush", "--heap --scenario device-reuse", "accounting", "allocator counts"},
      {"leaks-addresses", "--heap --scenario device-reuse", "leak", "2 address ranges"},
  }));
  const Result result = Faulty(flaw, flags);
  INFO(flaw << "\n" << result.output);
  REQUIRE(result.status == 1);
  CHECK(Text(result.Finding().at("kind")) == kind);
  CHECK_THAT(Text(result.Finding().at("message")), ContainsSubstring(message));
}

// The scenarios of the buffers make their own allocators, so their faults are planted in tests/buffers/.
TEST_CASE("every scenario of raw blocks catches a cache that ignores streams", "[checks]") {
  const Result result =
      Faulty("ignores-streams",
             "--threads 4 --jobs 2 --scenario "
             "device-reuse,pinned-migration,cross-thread,churn,pressure,pixel,record-stream,pinned-async,soak");
  INFO(result.output);
  REQUIRE(result.Count("planned") >= 9);
  REQUIRE(result.Count("violation") == result.Count("planned"));
  for (const Json& trial : result.Trials()) CHECK(Text(trial.at("finding").at("kind")) == "corruption");
}

TEST_CASE("the same allocator without a flaw is clean", "[checks]") {
  const Result result = Faulty("sound", "--seconds 0.05 --jobs 2");
  INFO(result.output);
  CHECK(result.status == 0);
  CHECK(result.Count("clean") >= 8);
}

TEST_CASE("a trial that proves nothing is not clean", "[checks]") {
  const auto [flaw, flags, reason] = GENERATE(table<std::string, std::string, std::string>({
      {"never-caches", "", "no block was reused by another stream"},
      {"sound", "--inject-faults 1", "no allocation succeeded"},
  }));
  const Result result = Faulty(flaw, "--scenario device-reuse --threads 1 --seconds 0.01 " + flags);
  INFO(result.output);
  CHECK(result.status == 2);
  CHECK(Text(result.Report().at("verdict")) == "inconclusive");
  CHECK(Text(result.Trials().at(0).at("reason")) == reason);
  CHECK_THAT(result.output, ContainsSubstring(reason));
}

TEST_CASE("graphs proves nothing unless blocks are reused in each of its ways", "[checks]") {
  const auto [flaw, reason] = GENERATE(table<std::string, std::string>({
      {"no-reuse-in-capture", "no block was reused within a capture"},
      {"no-reuse-after-graph", "no block was reused after its graph was destroyed"},
      {"no-reuse-between-bodies", "no block was reused between conditional bodies"},
  }));
  const Result result =
      Stress("--scenario graphs --devices 1 --threads 1 --seconds 0.01 --allocator " + flaw, kFaultyProgram);
  INFO(result.output);
  CHECK(result.status == 2);
  CHECK(Text(result.Trials().at(0).at("reason")) == reason);
}

TEST_CASE("graphs lets bodies that follow one another share without being told", "[checks]") {
  const std::string mode = GENERATE("", "--heap");
  const Result result =
      Stress("--scenario graphs --threads 2 --seconds 0.3 --allocator sound-and-shares-untold " + mode, kFaultyProgram);
  INFO(result.output);
  CHECK(result.status == 0);
  CHECK(result.Trials().at(0).at("counts").at("between_bodies_reuses").get<int>() > 0);
}

TEST_CASE("graphs goes on without conditional bodies where they do not run, and says so", "[checks]") {
  const std::string machine =
      GENERATE("sound-on-an-old-driver", "refuses-cudaGraphAddNode", "refuses-cudaStreamBeginCaptureToGraph");
  const Result result = Stress("--scenario graphs --threads 2 --seconds 0.05 --allocator " + machine, kFaultyProgram);
  INFO(machine << "\n" << result.output);
  CHECK(result.status == 0);
  CHECK(result.Trials().at(0).at("counts").at("conditional_bodies").get<int>() == 0);
  CHECK_THAT(result.output, ContainsSubstring("no conditional bodies"));
}

TEST_CASE("a GPU that others have filled is no violation, and is not given managed memory", "[checks]") {
  const std::string machine = GENERATE("sound-on-a-full-gpu", "sound-on-a-nearly-full-gpu");
  const Result result = Stress("--scenario contexts --threads 2 --seconds 5 --allocator " + machine, kFaultyProgram);
  INFO(machine << "\n" << result.output);
  CHECK(result.status == 2);
  CHECK_THAT(result.output, ContainsSubstring("too little free memory"));
}

TEST_CASE("a sanitizer's own report is a finding", "[sanitizer]") {
  const bool thread = std::string(SANITIZER) == "thread";
  if (!thread && std::string(SANITIZER) != "address") SKIP("not a sanitizer build");
  const Result result =
      Faulty(thread ? "data-race" : "leaks-host", "--scenario device-reuse --threads 4 --seconds 0.3");
  INFO(result.output);
  REQUIRE(result.status == 1);
  CHECK(Text(result.Finding().at("kind")) == "sanitizer");
  CHECK_THAT(Text(result.Finding().at("output")), ContainsSubstring(thread ? "data race" : "detected memory leaks"));
}

}  // namespace
}  // namespace stress_test
