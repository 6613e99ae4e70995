// Green contexts, contexts from cuCtxCreate, and threads that have no context at all.
#include <optional>

#include "caching_allocator/buffer.hpp"
#include "stress/runtime/contexts.hpp"
#include "tests/allocator/fixtures.hpp"

namespace allocator_test {
namespace {

using harness::ContextKind;
using harness::OwnedContext;
using harness::ScopedContext;

ContextKind Supported(ContextKind kind) {
  if (!harness::SupportsContexts(kind)) SKIP("needs other contexts than the primaries");
  return kind;
}

#define EACH_CONTEXT Supported(GENERATE(ContextKind::kGreen, ContextKind::kCreated))

Stream StreamIn(const OwnedContext& context) {
  const ScopedContext scope(context);
  return Stream();
}

}  // namespace

TEST_CASE("A call under another context harms none of the primary's blocks", "[contexts]") {
  const OwnedContext other(EACH_CONTEXT);
  const Cache cache(EACH_KIND);
  const Stream stream;
  void* live = cache.Allocate(256, stream);
  void* cached = cache.Cycle(512, stream);
  stream.Synchronize();
  {
    const ScopedContext scope(other);
    GENERATE(false, true) ? static_cast<void>(cache.Cycle(1024, nullptr)) : static_cast<void>(cache.Statistics());
    CHECK(harness::CurrentContext() == other.Handle());
  }
  cache.Free(live);
  const std::size_t before = DriverBlocks();
  for (int round = 0; round < 100; ++round) REQUIRE(cache.CycleInOrder(512, stream) == cached);
  CHECK(DriverBlocks() == before);
}

TEST_CASE("A busy block stays guarded while another context is current", "[contexts]") {
  const OwnedContext other(EACH_CONTEXT);
  const Cache cache(EACH_KIND);
  const Stream busy;
  const Stream taker;
  const Stream foreign = StreamIn(other);
  std::optional<caching_allocator::StreamAttachment> attachment;
  if (GENERATE(false, true)) attachment.emplace(*cache, busy);
  void* block = cache.Allocate(256, busy);
  {
    const ScopedContext scope(other);
    cache.Cycle(512, foreign);
  }
  Gate gate(busy);
  {
    const ScopedContext scope(other);
    cache.Free(block);
    CHECK_FALSE(cache.Offers(block, 256, foreign));
    CHECK(harness::CurrentContext() == other.Handle());
  }
  CHECK_FALSE(cache.Offers(block, 256, taker));
  gate.Open();
  static_cast<void>(cache.Statistics());  // Records the attached stream's event, if nothing has yet.
  busy.Synchronize();
  CHECK(cache.Offers(block, 256, taker));
}

TEST_CASE("A green context shares the primary's blocks, and a created one has its own", "[contexts]") {
  const ContextKind kind = EACH_CONTEXT;
  const OwnedContext other(kind);
  const Cache cache(EACH_KIND);
  const Stream stream;
  const Stream foreign = StreamIn(other);
  void* primarys = cache.Cycle(256, stream);
  stream.Synchronize();
  void* others = nullptr;
  {
    const ScopedContext scope(other);
    CHECK(cache.Offers(primarys, 256, foreign) == (kind == ContextKind::kGreen));
    others = cache.Cycle(512, foreign);
    foreign.Synchronize();
  }
  CHECK(cache.Offers(others, 512, stream) == (kind == ContextKind::kGreen));
  CHECK(cache->GetStatistics().devices.size() == 1);
}

TEST_CASE("All the contexts of a device share its cap", "[contexts]") {
  const OwnedContext other(EACH_CONTEXT);
  Options options = UncappedOptions();
  options.max_cached_bytes = 1024;
  const Cache cache(EACH_KIND, options);
  cache.Cycle(1024, nullptr);
  const ScopedContext scope(other);
  cache.Cycle(256, nullptr);
  CHECK(cache.Bytes().free == 1024);
  REQUIRE_CUDA(cache->FreeAllCached());
  CHECK(cache.Statistics().reserved_bytes == 0);
}

TEST_CASE("A block of another context's default stream is guarded on that stream", "[contexts]") {
  const ContextKind kind = EACH_CONTEXT;
  const OwnedContext other(kind);
  const Cache cache(EACH_KIND);
  const Stream foreign = StreamIn(other);
  cache.Cycle(512, nullptr);
  std::optional<ScopedContext> scope(std::in_place, other);
  void* block = cache.Allocate(256, nullptr);
  Gate gate(cudaStreamLegacy);
  const bool freed_elsewhere = GENERATE(false, true);
  if (freed_elsewhere) scope.reset();
  cache.Free(block);
  const bool out_of_reach = freed_elsewhere && kind == ContextKind::kGreen;
  CHECK(cache.Bytes().free == (out_of_reach ? 512 : 512 + 256));
  scope.reset();
  CHECK_FALSE(cache.Offers(block, 256, nullptr));
  scope.emplace(other);
  CHECK_FALSE(cache.Offers(block, 256, foreign));
  gate.Open();
  CHECK(BecomesEmpty(*cache));
}

TEST_CASE("Destroying a created context is like a reset, and spares the other contexts' blocks", "[contexts]") {
  OwnedContext doomed(Supported(ContextKind::kCreated));
  const Cache cache(EACH_KIND);
  Stream foreign = StreamIn(doomed);
  void* survivor = cache.Allocate(256, nullptr);
  cache.Cycle(512, nullptr);
  void* dead = nullptr;
  {
    const ScopedContext scope(doomed);
    dead = cache.Allocate(1024, nullptr);
    cache.Cycle(2048, nullptr);
    REQUIRE_CUDA(cache->AttachStream(foreign));
    cache.Cycle(4096, foreign);
  }
  doomed.Destroy();
  if (GENERATE(false, true)) cache.Free(dead);
  REQUIRE_CUDA(cache->DetachStream(foreign.Release()));
  CHECK(cache.Statistics().reserved_bytes == 256 + 512);
  cache.Free(survivor);
  CHECK(cache.Bytes().free == 256 + 512);
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("A free covers the default stream of the context that is current, as CUB's does", "[contexts]") {
  const OwnedContext green(Supported(ContextKind::kGreen));
  const Cache cache(EACH_KIND);
  const Stream taker;
  void* block = cache.Allocate(256, cudaStreamLegacy);
  std::optional<Gate> gate;
  {
    const ScopedContext scope(green);
    gate.emplace(cudaStreamLegacy);
    cache.Free(block);
  }
  REQUIRE_CUDA(cudaStreamSynchronize(cudaStreamLegacy));
  CHECK_FALSE(cache.Offers(block, 256, taker));
  gate->Open();
  CHECK(BecomesEmpty(*cache));
}

TEST_CASE("A destroyed green context's work still guards its blocks", "[contexts]") {
  if (test::IsSimulated())
    harness::LimitDriverVersion(GENERATE(13000, harness::kNewestDriver));  // Their errors differ.
  OwnedContext green(Supported(ContextKind::kGreen));
  const Cache cache(EACH_KIND);
  const Stream taker;
  Stream foreign = StreamIn(green);
  const bool attach = GENERATE(false, true);
  if (attach) REQUIRE_CUDA(cache->AttachStream(foreign));
  void* live = cache.Allocate(256, foreign);
  Gate gate(foreign);
  void* cached = cache.Cycle(256, foreign);
  green.Destroy();
  cache.Free(live);
  const cudaStream_t handle = foreign.Release();
  if (attach) REQUIRE_CUDA(cache->DetachStream(handle));
  CHECK_FALSE(cache.Offers(live, 256, taker));
  CHECK_FALSE(cache.Offers(cached, 256, taker));
  CHECK(cudaGetLastError() == cudaSuccess);
  gate.Open();
  CHECK(BecomesEmpty(*cache));
}

TEST_CASE("Contexts that come and go leave nothing behind", "[contexts]") {
  test::SkipUnlessSimulated();  // A GPU takes a third of a second for each.
  const ContextKind kind = EACH_CONTEXT;
  const Cache cache(EACH_KIND);
  for (int round = 0; round < 1000; ++round) {
    OwnedContext context(kind);
    const ScopedContext scope(context);
    Stream stream;
    REQUIRE_CUDA(cache->AttachStream(stream));
    cache.Cycle(kMiB, stream);
    cache.Cycle(256, nullptr);
    context.Destroy();
    REQUIRE_CUDA(cache->DetachStream(stream.Release()));
  }
  CHECK(cache.Statistics().peak_reserved_bytes <= 40 * kMiB);
  CHECK(harness::OutstandingResources().events < 200);
}

TEST_CASE("A thread with no context makes no call that fails, since compute-sanitizer reports each", "[contexts]") {
  struct Failures : harness::Interceptor {
    void After(const harness::Call& call, cudaError_t result) override {
      if (result != cudaSuccess && result != cudaErrorNotReady) names += std::string(call.name) + ' ';
    }
    std::string names;
  };
  const Cache cache(EACH_KIND);
  const Stream created;
  cudaStream_t stream = GENERATE(false, true) ? cudaStreamLegacy : cudaStream_t{created};
  cache.Cycle(256, stream);
  const std::string failed = OnAnotherThread([&] {
    Failures failures;
    const harness::ScopedInterceptor scope(failures);
    void* block = nullptr;
    const bool works = cache.TryAllocate(&block, 256, stream) == cudaSuccess && cache.TryFree(block) == cudaSuccess;
    return works ? failures.names : "the allocator failed";
  });
  CAPTURE(failed);
  CHECK(failed.empty());
}

TEST_CASE("A thread with no context still has none after any call", "[contexts]") {
  const Cache cache(EACH_KIND);
  CachingDeviceAllocator device;
  CachingHostAllocator host;
  const Stream stream;
  const Stream other;
  const auto is_none = [](cudaError_t error) { return error == cudaSuccess && harness::CurrentContext() == nullptr; };
  CHECK(OnAnotherThread([&] {
    void* block = nullptr;
    bool none = true;
    for (cudaStream_t handle : {cudaStream_t{stream}, cudaStream_t{other}, cudaStreamLegacy, cudaStreamPerThread}) {
      none = none && is_none(cache.TryAllocate(&block, 256, handle)) && is_none(cache.TryFree(block)) &&
             is_none(cache.TryAllocate(&block, 256, handle)) && is_none(cache->RecordStream(block, stream)) &&
             is_none(cache->FreeAsync(block, other));
    }
    static_cast<void>(cache->GetStatistics());
    return none && is_none(cache->AttachStream(stream)) && is_none(cache->DetachStream(stream)) &&
           is_none(cache->FreeAllCached());
  }));
  CHECK(OnAnotherThread([&] {
    {
      caching_allocator::PinnedBuffer<int> pinned(host, 1, stream);
      caching_allocator::SharedBuffer<int> shared(device, 1, other);
      CopyAsync(shared, pinned, stream);
      caching_allocator::SharedBuffer<int> clone = shared;
      static_cast<void>(clone.Write(other));
      static_cast<void>(pinned.Write());
    }
    return is_none(cudaSuccess);
  }));
}

TEST_CASE("A buffer on a thread with no context leaves the legacy stream alone during a capture", "[contexts]") {
  CachingDeviceAllocator device;
  const Stream home;
  const Stream captured = Stream::Blocking();
  caching_allocator::DeviceBuffer<int> buffer(device, 1, home);
  runtime_test::Capture capture(captured);
  CHECK_THROWS_AS(OnAnotherThread([&] { return buffer.Read(cudaStreamLegacy); }), caching_allocator::CudaError);
  REQUIRE_CUDA(capture.End());
}

TEST_CASE("A created context's blocks live on, whatever has become of the current context", "[contexts]") {
  const OwnedContext owner(Supported(ContextKind::kCreated));
  OwnedContext doomed(ContextKind::kCreated);
  const Cache cache(Kind::kDevice);
  {
    const ScopedContext scope(owner);
    cache.Cycle(256, nullptr);
  }
  CHECK(OnAnotherThread([&] { return cache.Statistics().reserved_bytes; }) == 256);
  {
    const ScopedContext scope(doomed);
    doomed.Destroy();
    CHECK(cache.Statistics().reserved_bytes == 256);
  }
  REQUIRE_CUDA(cudaDeviceReset());
  REQUIRE(cache.Statistics().reserved_bytes == 256);
  // Querying a new fence does not restart the thread's device either.
  {
    const ScopedContext scope(owner);
    cache.Cycle(256, nullptr);
    REQUIRE_CUDA(cudaDeviceSynchronize());
  }
  CHECK(cache.Statistics().idle_bytes == 256);
  CHECK_FALSE(harness::IsDeviceStarted(0));
}

TEST_CASE("The caller's pending error survives a call that the driver refuses", "[contexts]") {
  const OwnedContext green(Supported(ContextKind::kGreen));
  const Cache cache(EACH_KIND);
  const ScopedContext scope(green);
  REQUIRE(cudaSetDevice(1000) == cudaErrorInvalidDevice);
  void* block = nullptr;
  CHECK(cache.TryAllocate(&block, 256, cudaStreamPerThread) == cudaErrorInvalidResourceHandle);
  CHECK(cudaGetLastError() == cudaErrorInvalidDevice);
}

TEST_CASE("No call starts a device that the caller has not used", "[contexts]") {
  test::SkipUnlessDevices(2);
  const Kind kind = EACH_KIND;
  std::optional<Cache> cache(std::in_place, kind);
  const Stream stream(1);
  cache->Cycle(256, nullptr);
  std::vector<void*> blocks;
  {
    const OnDevice used(1);
    for (cudaStream_t handle : {cudaStream_t{stream}, cudaStreamLegacy}) blocks.push_back(cache->Allocate(256, handle));
  }
  REQUIRE_CUDA(cudaDeviceReset());
  const auto finish = [&] {
    const bool freed = cache->TryFree(blocks[0]) == cudaSuccess && cache->TryFree(blocks[1]) == cudaSuccess;
    static_cast<void>((*cache)->GetStatistics());
    return freed && (*cache)->FreeAllCached() == cudaSuccess;
  };
  CHECK((GENERATE(false, true) ? OnAnotherThread(finish) : finish()));
  cache.reset();
  CHECK_FALSE(harness::IsDeviceStarted(0));
}

TEST_CASE("Statistics, a flush and the destructor do not restart a device that was reset", "[contexts]") {
  {
    const Cache cache(EACH_KIND);
    cache.Cycle(256, nullptr);
    REQUIRE_CUDA(cudaDeviceReset());
    const int operation = GENERATE(0, 1, 2);
    if (operation == 0) CHECK(cache.Statistics().reserved_bytes == 0);
    if (operation == 1) REQUIRE_CUDA(cache->FreeAllCached());
  }
  CHECK_FALSE(harness::IsDeviceStarted(0));
}

}  // namespace allocator_test
