// What the driver does with a context from cuCtxCreate. The simulator is held to the same tests.
#include "tests/runtime/context_fixtures.hpp"

namespace runtime_test {

TEST_CASE("A created context works while the primary stays stopped", "[runtime][driver][created]") {
  SkipUnlessSupported(ContextKind::kCreated);
  CUcontext primary = UsePrimary();
  REQUIRE_CUDA(cudaDeviceReset());
  const OwnedContext context(ContextKind::kCreated);
  CHECK(CurrentContext() == primary);
  const test::Stream stream = StreamIn(context);
  const DeviceMemory memory = MadeIn(context, [] { return NewDeviceMemory(256); });
  CHECK(AskAbout(stream) == Thrice(CUDA_SUCCESS));
  CHECK(ContextOf(stream) == context.Handle());
  CHECK(AskBufferId(memory) == CUDA_SUCCESS);

  const ScopedContext scope(context);
  const auto report = NewPinned<harness::Mismatch>();
  harness::Gate gate(stream);
  REQUIRE_CUDA(harness::Stamp(stream, memory, 256, 1));
  REQUIRE_CUDA(harness::Check(stream, memory, 256, 2, report));
  CHECK(cudaStreamQuery(stream) == cudaErrorNotReady);
  gate.Open();
  stream.Synchronize();
  CHECK(report->found == 1);
  CHECK(CurrentDevice() == 0);
  CHECK_FALSE(IsDeviceStarted(0));

  REQUIRE_CUDA(cudaInitDevice(0, 0, 0));
  CHECK(IsDeviceStarted(0));
  CHECK(CurrentContext() == context.Handle());
}

TEST_CASE("A created context has its own id, default streams and events", "[runtime][driver][created]") {
  SkipUnlessSupported(ContextKind::kCreated);
  const OwnedContext context(ContextKind::kCreated);
  CUcontext primary = UsePrimary();
  const test::Stream primary_stream;
  const Event primary_event = NewEvent();
  const unsigned long long legacy_id = IdOf(cudaStreamLegacy);
  const unsigned long long per_thread_id = IdOf(cudaStreamPerThread);
  const harness::Gate gate(cudaStreamLegacy);

  const ScopedContext scope(context);
  CHECK(ContextId(nullptr) != ContextId(primary));
  CHECK(IdOf(cudaStreamLegacy) != legacy_id);
  CHECK(IdOf(cudaStreamPerThread) != per_thread_id);
  CHECK(cudaStreamQuery(cudaStreamLegacy) == cudaSuccess);
  CHECK(cudaEventRecord(primary_event, test::Stream()) == cudaErrorInvalidResourceHandle);
  CHECK(cudaEventRecord(NewEvent(), primary_stream) == cudaErrorInvalidResourceHandle);
  CHECK(cudaEventRecord(primary_event, primary_stream) == cudaSuccess);
  CHECK(UsePrimary() == primary);
}

TEST_CASE("Freeing memory waits for the context that allocated it, and no other", "[runtime][driver][created]") {
  SkipUnlessSupported(ContextKind::kCreated);
  const OwnedContext context(ContextKind::kCreated);
  DeviceMemory primary_memory = NewDeviceMemory(256);
  auto primary_pinned = NewPinned<char>();
  DeviceMemory memory = MadeIn(context, [] { return NewDeviceMemory(256); });
  auto pinned = MadeIn(context, [] { return NewPinned<char>(); });
  const test::Stream stream = StreamIn(context);
  harness::Gate gate(stream);
  SECTION("the primary's") {
    CHECK(SucceedsBehind(gate, [&] {
      const ScopedContext scope(context);
      const cudaError_t error = cudaFree(primary_memory.Release());
      return error != cudaSuccess ? error : cudaFreeHost(primary_pinned.Release());
    }));
  }
  SECTION("its own device memory") {
    CHECK(WaitsFor(gate, [&] { return cudaFree(memory.Release()); }));
  }
  SECTION("its own pinned memory") {
    CHECK(WaitsFor(gate, [&] { return cudaFreeHost(pinned.Release()); }));
  }
}

TEST_CASE("Destroying a created context waits for its work and takes its memory", "[runtime][driver][created]") {
  SkipUnlessSupported(ContextKind::kCreated);
  OwnedContext context(ContextKind::kCreated);
  void* const memory = MadeIn(context, [] { return NewDeviceMemory(256).Release(); });
  const char* const pinned = MadeIn(context, [] { return NewPinned<char>().Release(); });
  const unsigned long long old_id = BufferId(memory);
  CHECK(BufferId(pinned) != old_id);
  harness::Gate gate(StreamIn(context).Release());
  CHECK(WaitsFor(gate, [&] {
    context.Destroy();
    return cudaSuccess;
  }));
  CHECK(AskBufferId(memory) == CUDA_ERROR_INVALID_VALUE);
  CHECK(AskBufferId(pinned) == CUDA_ERROR_INVALID_VALUE);
  CHECK(BufferId(NewDeviceMemory(256)) != old_id);
}

TEST_CASE("A destroyed context stays on a thread's stack, and refuses work", "[runtime][driver][created]") {
  SkipUnlessSupported(ContextKind::kCreated);
  CUcontext primary = UsePrimary();
  OwnedContext context(ContextKind::kCreated);
  {
    const ScopedContext scope(context);
    NewEvent();
    context.Destroy();
    void* pointer = nullptr;
    CHECK(AskId(nullptr) == CUDA_ERROR_CONTEXT_IS_DESTROYED);
    CHECK(CurrentDevice() == 0);
    CHECK(cudaMalloc(&pointer, 1) == cudaErrorDeviceUninitialized);
    {
      const ScopedContext above(primary);
      NewDeviceMemory(256);
    }
    CHECK(CurrentContext() == context.Handle());
  }
  CHECK(CurrentContext() == primary);
}

TEST_CASE("A reset under a created context does nothing", "[runtime][driver][created]") {
  SkipUnlessSupported(ContextKind::kCreated);
  const OwnedContext context(ContextKind::kCreated);
  const DeviceMemory primary_memory = NewDeviceMemory(256);
  const ScopedContext scope(context);
  const DeviceMemory memory = NewDeviceMemory(256);
  const std::size_t blocks = harness::OutstandingResources().device_blocks;
  const unsigned long long id = ContextId(nullptr);
  REQUIRE_CUDA(cudaDeviceReset());
  CHECK(CurrentContext() == context.Handle());
  CHECK(ContextId(nullptr) == id);
  CHECK(AskBufferId(memory) == CUDA_SUCCESS);
  CHECK(IsDeviceStarted(0));
  CHECK(AskBufferId(primary_memory) == CUDA_SUCCESS);
  CHECK(harness::OutstandingResources().device_blocks == blocks);
}

}  // namespace runtime_test
