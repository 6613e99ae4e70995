// One walk through green and created contexts, with each CUDA call of it failed in turn.
#include <catch2/generators/catch_generators.hpp>
#include <functional>
#include <memory>
#include <string_view>

#include "stress/runtime/contexts.hpp"
#include "stress/runtime/mapping.hpp"
#include "stress/runtime/work.hpp"
#include "tests/proof/effort.hpp"
#include "tests/proof/fixture.hpp"
#include "tests/support/runtime.hpp"

namespace proof {
namespace {

using harness::ContextKind;

class Walk final : public harness::Interceptor {
 public:
  Walk(Memory memory, const Options& options, ContextKind kind, std::size_t failing_call)
      : kind_(kind), failing_call_(failing_call), allocator_(subjects::MakeHardened(memory, options)) {}

  // False once the call to fail lies beyond the walk's end.
  bool Run() {
    void* const survivor = Allocate(primary_stream_);
    harness::OwnedContext other(kind_);
    {
      const harness::Gate gate(primary_stream_);
      void* const busy = Allocate(primary_stream_);
      Free(busy);
      UseOtherContext(other, busy);
    }
    other.Destroy();
    Step([this] { return allocator_->FreeAllCached(); });
    Free(survivor);
    REQUIRE_CUDA(allocator_->FreeAllCached());
    CHECK(subjects::StatisticsOf(*allocator_).devices.begin()->second.reserved_bytes == 0);
    CHECK(subjects::Validate(*allocator_) == nullptr);
    return calls_ > failing_call_;
  }

  cudaError_t Before(const harness::Call& call) override {
    const bool infallible = call.name == "cudaGetLastError" || call.name == "cudaPeekAtLastError";
    return !infallible && calls_++ == failing_call_ ? cudaErrorUnknown : cudaSuccess;
  }

 private:
  void UseOtherContext(const harness::OwnedContext& other, const void* busy) {
    void* on_default = nullptr;
    {
      const harness::ScopedContext scope(other);
      const test::Stream stream;
      void* const block = Allocate(stream);
      CHECK((block == nullptr || block != busy));
      Free(block);
      on_default = Allocate(cudaStreamLegacy);
      Free(Allocate(cudaStreamLegacy));
    }
    Free(on_default);
    void* const next = Allocate(cudaStreamLegacy);
    if (kind_ == ContextKind::kCreated) CHECK((next == nullptr || next != on_default));
    Free(next);
  }

  void Step(const std::function<cudaError_t()>& call) {
    const harness::ContextHandle current = harness::CurrentContext();
    const bool was_struck = calls_ > failing_call_;
    cudaError_t error = cudaSuccess;
    {
      const harness::ScopedInterceptor scope(*this);
      error = call();
    }
    CHECK((error == cudaSuccess || (!was_struck && calls_ > failing_call_)));
    CHECK((cudaGetLastError() == cudaSuccess || error != cudaSuccess));
    CHECK(harness::CurrentContext() == current);
  }

  void* Allocate(cudaStream_t stream) {
    void* block = nullptr;
    Step([&] { return allocator_->Allocate(&block, kSmall, stream); });
    return block;
  }

  void Free(void* block) {
    Step([&] { return allocator_->Free(subjects::kCurrentDevice, block); });
  }

  const ContextKind kind_;
  const std::size_t failing_call_;
  std::size_t calls_ = 0;
  const test::Stream primary_stream_;
  const std::unique_ptr<subjects::Allocator> allocator_;
};

TEST_CASE("Other contexts are safe to use, whichever CUDA call fails", "[contexts]") {
  test::SkipUnlessSimulated();  // It makes hundreds of contexts.
  const Memory memory = GENERATE(Memory::kDevice, Memory::kPinned);
  const ContextKind kind = GENERATE(ContextKind::kGreen, ContextKind::kCreated);
  const Source source = GENERATE(Source::kBins, Source::kPages, Source::kSegments);
  if (source != Source::kBins && Effort() == 0) return;
  if (source == Source::kSegments) harness::LimitMapping(harness::MappingSupport::kNone);
  Options options = FixtureOptions();
  options.heap = source != Source::kBins;
  if (options.heap) options.max_cached_bytes = options.max_total_bytes = 64 * kPageBytes;
  Walk(memory, options, kind, SIZE_MAX).Run();
  std::size_t failing_call = 0;
  for (bool struck = true; struck; ++failing_call) {
    INFO("call " << failing_call << " fails");
    struck = Walk(memory, options, kind, failing_call).Run();
    const harness::Resources left = harness::OutstandingResources();
    REQUIRE(left.device_blocks + left.pinned_blocks + left.events + left.streams + left.reservations == 0);
  }
  CHECK(failing_call > 100);
}

}  // namespace
}  // namespace proof
