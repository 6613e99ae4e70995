// The adapters and buffers with another device current, with no context, and in contexts that are not primaries.
#include <deque>

#include "tests/dropin/adapter_fixtures.hpp"

namespace adapters_test {
namespace {

using harness::ContextHandle;
using harness::ContextKind;
using runtime_test::OnAnotherThread;
using runtime_test::UsePrimary;

/// Every kind of context that the back end has, on its last device, and the primary of another device.
class Places {
 public:
  Places() {
    if (harness::CurrentRuntime().kind == harness::RuntimeKind::kContexts) SKIP("its devices are contexts already");
    const int device = harness::CurrentRuntime().devices - 1;
    if (device != 0) abroad_ = UsePrimary(0);
    homes.push_back(UsePrimary(device));
    for (const ContextKind kind : {ContextKind::kCreated, ContextKind::kGreen}) {
      if (!harness::SupportsContexts(kind)) continue;
      homes.push_back(owned_.emplace_back(kind, device).Handle());
      if (kind == ContextKind::kGreen) green = homes.back();
    }
  }

  /// Null stands for no context.
  [[nodiscard]] std::vector<ContextHandle> All() const {
    std::vector<ContextHandle> all = homes;
    all.push_back(nullptr);
    if (abroad_ != nullptr) all.push_back(abroad_);
    return all;
  }

  void Enter(ContextHandle context) {
    entered_.reset();
    harness::ClearCurrentContext();
    if (context != nullptr) entered_.emplace(context);
  }

  std::vector<ContextHandle> homes;
  ContextHandle green = nullptr;

 private:
  ContextHandle abroad_ = nullptr;
  std::deque<harness::OwnedContext> owned_;
  std::optional<harness::ScopedContext> entered_;
};

bool Takes(const Adapter& adapter, cudaStream_t stream) {
  return adapter.streams != Adapter::Streams::kLegacyOnly || stream == nullptr;
}

// It begins and ends with the stream's context current.
void CheckFreeFromElsewhere(Places& places, const Adapter& adapter, cudaStream_t stream, ContextHandle elsewhere) {
  const ContextHandle home = harness::CurrentContext();
  const Stream taker;
  Caches caches(UncappedOptions());
  const Lease lease = adapter.obtain({caches, kLeaseBytes, stream});
  Gate gate(stream != nullptr ? stream : cudaStreamLegacy);
  places.Enter(elsewhere);
  lease.release();
  CHECK(harness::CurrentContext() == elsewhere);
  places.Enter(home);
  CHECK(caches.LiveBlocks() == 0);
  CHECK_FALSE(IsOffered(caches, adapter.memory, lease.data, taker));
  gate.Open();
  REQUIRE_CUDA(cudaDeviceSynchronize());
  // A green context's default stream is out of reach from any other, so its block is released instead.
  if (home == places.green && elsewhere != home) return;
  adapter.obtain({caches, 1, stream}).release();  // A per-thread stream records at its next call.
  REQUIRE_CUDA(cudaDeviceSynchronize());
  CHECK(IsOffered(caches, adapter.memory, lease.data, taker));
}

TEST_CASE("An adapter's block stays guarded on its own stream, whichever context frees it", "[adapters]") {
  Places places;
  for (std::size_t home = 0; home < places.homes.size(); ++home) {
    places.Enter(places.homes[home]);
    const Stream created;
    std::vector<cudaStream_t> streams{created, nullptr};
    if (places.homes[home] != places.green) streams.push_back(cudaStreamPerThread);
    for (const Adapter& adapter : AdaptersToGate()) {
      for (cudaStream_t stream : streams) {
        for (std::size_t elsewhere = 0; elsewhere < places.All().size() && Takes(adapter, stream); ++elsewhere) {
          CAPTURE(adapter.name, stream, home, elsewhere);
          CheckFreeFromElsewhere(places, adapter, stream, places.All()[elsewhere]);
        }
      }
    }
  }
}

TEST_CASE("An adapter's free on a thread with no context starts no device", "[adapters]") {
  test::SkipUnlessSimulated();
  UsePrimary(1);
  const Stream created;
  const std::vector<std::optional<cudaStream_t>> streams{created, nullptr, cudaStreamPerThread, std::nullopt};
  for (const Adapter& adapter : AdaptersToGate()) {
    for (const std::optional<cudaStream_t>& stream : streams) {
      if (stream ? !Takes(adapter, *stream) : adapter.streams != Adapter::Streams::kNamedOrNone) continue;
      CAPTURE(adapter.name, stream.has_value(), stream.value_or(nullptr));
      UsePrimary(0);
      REQUIRE_CUDA(cudaDeviceReset());
      UsePrimary(1);
      Caches caches(UncappedOptions());
      const Lease lease = adapter.obtain({caches, kLeaseBytes, stream});
      CHECK(OnAnotherThread([&] { return lease.release(), harness::CurrentContext(); }) == nullptr);
      CHECK_FALSE(harness::IsDeviceStarted(0));
      CHECK(caches.LiveBlocks() == 0);
    }
  }
}

TEST_CASE("An adapter that follows its stream allocates in that stream's context, whichever is current", "[adapters]") {
  Places places;
  for (const ContextHandle home : places.homes) {
    places.Enter(home);
    const Stream stream;
    for (const Adapter& adapter : AdaptersToGate()) {
      if (!adapter.follows_stream) continue;
      for (const ContextHandle elsewhere : places.All()) {
        CAPTURE(adapter.name, home, elsewhere);
        Caches caches(UncappedOptions());
        places.Enter(elsewhere);
        const Lease lease = adapter.obtain({caches, kLeaseBytes, stream});
        CHECK(harness::CurrentContext() == elsewhere);
        places.Enter(home);
        lease.release();
        stream.Synchronize();
        CHECK(IsOffered(caches, adapter.memory, lease.data, stream));
      }
    }
  }
}

TEST_CASE("A default stream of the device that is current at the free is covered too", "[adapters]") {
  test::SkipUnlessSimulated();
  cudaStream_t stream = GENERATE(false, true) ? cudaStreamLegacy : cudaStreamPerThread;
  for (const Adapter& adapter : AdaptersToGate()) {
    const bool serves_any_device = adapter.memory != Memory::kDevice;
    const bool is_adapter = adapter.streams == Adapter::Streams::kNamedOrNone;
    if (!(serves_any_device && is_adapter) && adapter.streams != Adapter::Streams::kOrderedByCaller) continue;
    CAPTURE(adapter.name, stream);
    UsePrimary(1);
    const Stream taker;
    Caches caches(UncappedOptions());
    const Lease lease = adapter.obtain({caches, kLeaseBytes, stream});
    UsePrimary(0);
    const Gate gate(stream);
    lease.release();
    UsePrimary(1);
    CHECK_FALSE(IsOffered(caches, adapter.memory, lease.data, taker));
  }
}

TEST_CASE("A shared buffer's lazy copy stays in the block's context", "[adapters]") {
  Places places;
  for (const ContextHandle home : places.homes) {
    for (const ContextHandle elsewhere : places.All()) {
      CAPTURE(home, elsewhere);
      places.Enter(home);
      const Stream stream;
      Caches caches(UncappedOptions());
      const caching_allocator::SharedBuffer<char> original(caches.device, kLeaseBytes, stream);
      caching_allocator::SharedBuffer<char> clone = original;
      places.Enter(elsewhere);
      const void* const copy = clone.Write(stream);
      CHECK(harness::CurrentContext() == elsewhere);
      places.Enter(home);
      clone = {};
      stream.Synchronize();
      CHECK(IsOffered(caches, Memory::kDevice, copy, stream));
    }
  }
}

TEST_CASE("A synchronous allocation is refused beside a blocking stream's capture, and spares it", "[adapters]") {
  caching_allocator::CachingDeviceAllocator cache;
  const Stream captured = Stream::Blocking();
  runtime_test::Capture capture(captured);
  CHECK_THROWS_AS(caching_allocator::DeviceMemoryResource(cache).allocate_sync(1), caching_allocator::CudaError);
  CHECK_THROWS_AS(caching_allocator::ThrustAllocator<int>(captured, cache).allocate(1), caching_allocator::CudaError);
  CHECK(capture.End() == cudaSuccess);
  CHECK(cache.live_blocks.empty());
}

}  // namespace
}  // namespace adapters_test
