#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <functional>

#include "stress/bench/bytes.hpp"
#include "stress/bench/measure.hpp"
#include "stress/runtime/runtime.hpp"
#include "tests/allocator/fixtures.hpp"
#include "tests/bench/named.hpp"

namespace bench {
namespace {

Readings RunProbe(const std::string& probe, const Subject& subject) {
  const stress::StreamSet streams(2);
  return Named(AllProbes(), probe).run(subject, streams.Handles());
}

/// It never reuses a block, and may wait for the device before each allocation outside a capture.
Subject Hoarder(bool waits) {
  class Hoard final : public Allocator {
   public:
    explicit Hoard(bool waits) : waits_(waits) {}
    ~Hoard() override {
      for (void* pointer : pointers_) cudaFree(pointer);
    }
    cudaError_t Allocate(void** pointer, std::size_t bytes, cudaStream_t stream) override {
      cudaStreamCaptureStatus status{};
      Require(cudaStreamIsCapturing(stream, &status), "cudaStreamIsCapturing");
      if (waits_ && status == cudaStreamCaptureStatusNone) Require(cudaDeviceSynchronize(), "waiting for the device");
      if (const cudaError_t error = cudaMalloc(pointer, bytes); error != cudaSuccess) return error;
      pointers_.push_back(*pointer);
      bytes_ += bytes;
      return cudaSuccess;
    }
    cudaError_t Free(int /*device*/, void* /*pointer*/) override { return cudaSuccess; }
    subjects::Footprint Measure() override { return {0, bytes_, bytes_}; }

   private:
    const bool waits_;
    std::vector<void*> pointers_;
    std::size_t bytes_ = 0;
  };
  Subject subject;
  subject.make = [waits](Memory, const Config&) { return std::make_unique<Hoard>(waits); };
  return subject;
}

TEST_CASE("graph-memory tells reuse from hoarding, and finds what goes wrong", "[probes]") {
  SECTION("CUB reuses one block, and gives it to an outsider while the graph lives") {
    CHECK(RunProbe("graph-memory", subjects::Cub()) ==
          Readings{{"temporaries", 10}, {"peak_blocks", 1}, {"wrong_results", 0}, {"outsider_overwritten", 1}});
  }
  SECTION("a hoarder is safe") {
    CHECK(RunProbe("graph-memory", Hoarder(false)) ==
          Readings{{"temporaries", 10}, {"peak_blocks", 10}, {"wrong_results", 0}, {"outsider_overwritten", 0}});
  }
  SECTION("a hoarder runs out of memory") {
    const allocator_test::MemoryLimit limit(9 * kMiB);
    CHECK(RunProbe("graph-memory", Hoarder(false)) ==
          Readings{{"temporaries", 4}, {"peak_blocks", 4}, {"wrong_results", 0}});
  }
  SECTION("each launch's results are checked anew") {
    // Only the second launch is spoiled: one result is erased before it is read.
    void* results = nullptr;
    int launches = 0;
    struct Spoiler final : harness::Interceptor {
      std::function<void(const harness::Call&)> after;
      void After(const harness::Call& call, cudaError_t /*result*/) override { after(call); }
    } spoiler;
    spoiler.after = [&](const harness::Call& call) {
      if (call.name == "cudaHostAlloc") results = const_cast<void*>(call.pointer);
      if (call.name == "cudaStreamSynchronize" && ++launches == 2) *static_cast<std::uint64_t*>(results) = 0;
    };
    const harness::ScopedInterceptor scope(spoiler);
    CHECK(RunProbe("graph-memory", Hoarder(false)).at("wrong_results") == 1);
  }
}

TEST_CASE("graph-miss outlives a subject that waits for the blocked kernel", "[probes]") {
  CHECK(RunProbe("graph-miss", Hoarder(true)).at("outlasted_kernel") == 1);
}

TEST_CASE("graph-limit has room for one block, and counts each refusal", "[probes]") {
  const Subject subject = Named(subjects::Measured(), GENERATE(subjects::kHardened, subjects::kHeap));
  {
    const auto allocator = subjects::MakeLimited(subject, 96 * kMiB);
    const Block first = Allocate(*allocator, 64 * kMiB, nullptr);
    void* second = nullptr;
    CHECK(allocator->Allocate(&second, 64 * kMiB, nullptr) == cudaErrorMemoryAllocation);
    Free(*allocator, first);
  }
  const allocator_test::MemoryLimit limit(kMiB);
  const Readings readings = RunProbe("graph-limit", subject);
  CHECK(readings.at("tries") >= 1);
  CHECK(readings.at("successes") == 0);
}

}  // namespace
}  // namespace bench
