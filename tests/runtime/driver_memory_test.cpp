// What the driver does with memory, devices and errors. The simulator is held to the same tests.
#include <cstdint>
#include <functional>

#include "tests/runtime/fixtures.hpp"

namespace runtime_test {
namespace {

constexpr std::size_t kImpossibleBytes = std::size_t{1} << 50U;

}  // namespace

TEST_CASE("Freeing memory waits for all of its device's work", "[runtime][driver]") {
  DeviceMemory memory = NewDeviceMemory(256);
  auto pinned = NewPinned<char>();
  const auto word = NewPinned<std::uint64_t>();
  std::function<cudaError_t()> free;
  SECTION("cudaFree") {
    free = [&] { return cudaFree(memory.Release()); };
  }
  SECTION("cudaFreeHost") {
    free = [&] { return cudaFreeHost(pinned.Release()); };
  }
  test::Stream stream;
  harness::Gate gate(stream);
  REQUIRE_CUDA(harness::Stamp(stream, word, 8, 1));
  stream.Destroy();

  auto word_after_free = std::async(std::launch::async, [&] { return free() == cudaSuccess ? *word : 0; });
  // The wait only gives a free that does not block the chance to show it.
  CHECK(word_after_free.wait_for(std::chrono::milliseconds(20)) == std::future_status::timeout);
  gate.Open();
  CHECK(word_after_free.get() == 1);
}

TEST_CASE("Managed memory serves the CPU and kernels, and lives as device memory does", "[runtime][driver]") {
  constexpr std::size_t kBytes = 256;
  const std::size_t bytes_before = harness::OutstandingResources().device_bytes;
  harness::LimitMemory(bytes_before + kBytes, SIZE_MAX);
  DeviceMemory memory;
  REQUIRE_CUDA(cudaMallocManaged(memory.Out(), kBytes));
  void* refused = nullptr;
  CHECK(cudaMallocManaged(&refused, kBytes) == cudaErrorMemoryAllocation);
  REQUIRE(cudaGetLastError() == cudaErrorMemoryAllocation);
  CHECK(AttributesOf(memory).type == cudaMemoryTypeManaged);
  {
    const test::Stream stream(test::IsSimulated() ? 1 : 0);
    REQUIRE_CUDA(harness::Stamp(stream, memory, 8, 5));
    stream.Synchronize();
    CHECK(*memory.As<std::uint64_t>() == 5);
  }
  void* const pointer = memory.Release();
  SECTION("cudaFree waits for the device") {
    const test::Stream stream;
    harness::Gate gate(stream);
    CHECK(WaitsFor(gate, [&] { return cudaFree(pointer); }));
    CHECK(harness::OutstandingResources().device_bytes == bytes_before);
  }
  SECTION("a reset takes it") {
    REQUIRE_CUDA(cudaDeviceReset());
    CHECK(cudaFree(pointer) == cudaErrorInvalidValue);
  }
}

TEST_CASE("Freeing memory does not wait for another device", "[runtime][driver]") {
  test::SkipUnlessDevices(2);
  DeviceMemory memory = NewDeviceMemory(256);
  auto pinned = NewPinned<char>();
  const test::Stream stream(1);
  harness::Gate gate(stream);
  SECTION("cudaFree") {
    CHECK(SucceedsBehind(gate, [&] { return cudaFree(memory.Release()); }));
  }
  SECTION("cudaFreeHost") {
    CHECK(SucceedsBehind(gate, [&] { return cudaFreeHost(pinned.Release()); }));
  }
  stream.Synchronize();
}

TEST_CASE("Allocating, and freeing null, wait for no work", "[runtime][driver]") {
  DeviceMemory memory;
  Pinned<void> pinned;
  const test::Stream stream;
  harness::Gate gate(stream);
  SECTION("cudaMalloc") {
    CHECK(SucceedsBehind(gate, [&] { return cudaMalloc(memory.Out(), 4U << 20U); }));
  }
  SECTION("cudaHostAlloc") {
    CHECK(SucceedsBehind(gate, [&] { return cudaHostAlloc(pinned.Out(), 4U << 20U, cudaHostAllocDefault); }));
  }
  SECTION("cudaFree") {
    CHECK(SucceedsBehind(gate, [] { return cudaFree(nullptr); }));
  }
  stream.Synchronize();
}

TEST_CASE("A freed address comes back, and cannot be freed twice", "[runtime][driver]") {
  const DeviceMemory neighbour = NewDeviceMemory(1024);
  void* const first = NewDeviceMemory(1024).Release();
  CHECK(cudaFree(static_cast<char*>(first) + 512) == cudaErrorInvalidValue);
  REQUIRE_CUDA(cudaFree(first));
  CHECK(cudaFree(first) == cudaErrorInvalidValue);
  CHECK(static_cast<void*>(NewDeviceMemory(1024)) == first);
}

TEST_CASE("Pinned memory can be filled and copied on another device's stream", "[runtime][driver]") {
  test::SkipUnlessDevices(2);
  const auto bytes = NewPinned<unsigned char>(2);
  REQUIRE_CUDA(cudaSetDevice(1));
  const test::Stream stream;
  const DeviceMemory memory = NewDeviceMemory(1);
  REQUIRE_CUDA(cudaMemsetAsync(&bytes[0], 7, 1, stream));
  REQUIRE_CUDA(cudaMemcpyAsync(memory, &bytes[0], 1, cudaMemcpyHostToDevice, stream));
  REQUIRE_CUDA(cudaMemcpyAsync(&bytes[1], memory, 1, cudaMemcpyDeviceToHost, stream));
  stream.Synchronize();
  CHECK(int{bytes[1]} == 7);
}

TEST_CASE("Memory and streams know their device, and a new thread starts on the first", "[runtime][driver]") {
  int count = 0;
  REQUIRE_CUDA(cudaGetDeviceCount(&count));
  CHECK(count == harness::CurrentRuntime().devices);
  REQUIRE_CUDA(cudaSetDevice(count - 1));
  CHECK(cudaSetDevice(count) == cudaErrorInvalidDevice);
  CHECK(cudaSetDevice(-1) == cudaErrorInvalidDevice);
  CHECK(CurrentDevice() == count - 1);

  const DeviceMemory here = NewDeviceMemory(256);
  DeviceMemory there;
  REQUIRE_CUDA(OnAnotherThread([&] { return cudaMalloc(there.Out(), 256); }));
  CHECK(AttributesOf(here).type == cudaMemoryTypeDevice);
  CHECK(AttributesOf(here).device == count - 1);
  CHECK(AttributesOf(there).device == 0);
  CHECK(AttributesOf(NewPinned<char>()).type == cudaMemoryTypeHost);
  CHECK(AttributesOf(&count).type == cudaMemoryTypeUnregistered);
#if CUDART_VERSION >= 12080
  const test::Stream stream;
  REQUIRE_CUDA(cudaSetDevice(0));
  int device = -1;
  REQUIRE_CUDA(cudaStreamGetDevice(stream, &device));
  CHECK(device == count - 1);
#endif
}

TEST_CASE("A pending error outlasts successes, yields to failures, and is its thread's own", "[runtime][driver]") {
  REQUIRE(cudaSetDevice(-1) == cudaErrorInvalidDevice);
  NewDeviceMemory(256);
  REQUIRE_CUDA(harness::Spin(nullptr, {}));
  CHECK(cudaPeekAtLastError() == cudaErrorInvalidDevice);
  CHECK(OnAnotherThread([] { return cudaGetLastError(); }) == cudaSuccess);

  void* pointer = nullptr;
  REQUIRE(cudaMalloc(&pointer, kImpossibleBytes) == cudaErrorMemoryAllocation);
  CHECK(cudaGetLastError() == cudaErrorMemoryAllocation);
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("A reset changes a device's ids and takes its memory", "[runtime][driver]") {
  const unsigned long long stream_id = IdOf(nullptr);
  const unsigned long long per_thread_id = IdOf(cudaStreamPerThread);
  unsigned long long context_id = 0;
  REQUIRE(GetContextId(context_id) == 0);
  void* const memory = NewDeviceMemory(256).Release();

  REQUIRE_CUDA(cudaDeviceReset());
  CHECK(IdOf(nullptr) != stream_id);
  CHECK(IdOf(cudaStreamPerThread) != per_thread_id);
  unsigned long long new_context_id = context_id;
  REQUIRE(GetContextId(new_context_id) == 0);
  CHECK(new_context_id != context_id);
  CHECK(AttributesOf(memory).type != cudaMemoryTypeDevice);
  CHECK(cudaFree(memory) == cudaErrorInvalidValue);

  // Gates and kernels are ready again.
  const test::Stream gated;
  const test::Stream other;
  const harness::Gate gate(gated);
  REQUIRE_CUDA(harness::Spin(other, {}));
  other.Synchronize();
  CHECK(cudaStreamQuery(gated) == cudaErrorNotReady);
}

TEST_CASE("A reset spares other devices", "[runtime][driver]") {
  test::SkipUnlessDevices(2);
  const test::Stream stream;
  const DeviceMemory memory = NewDeviceMemory(256);
  const Event event = NewEvent();
  const unsigned long long id = IdOf(nullptr);
  const harness::Resources before = harness::OutstandingResources();

  REQUIRE_CUDA(cudaSetDevice(1));
  NewDeviceMemory(256).Release();
  NewPinned<char>().Release();
  REQUIRE_CUDA(cudaDeviceReset());
  CHECK(CurrentDevice() == 1);
  CHECK(harness::OutstandingResources().device_bytes <= before.device_bytes);
  CHECK(harness::OutstandingResources().pinned_bytes <= before.pinned_bytes);

  REQUIRE_CUDA(cudaSetDevice(0));
  CHECK(IdOf(nullptr) == id);
  REQUIRE_CUDA(harness::Stamp(stream, memory, 256, 1));
  REQUIRE_CUDA(cudaEventRecord(event, stream));
  CHECK(cudaEventSynchronize(event) == cudaSuccess);
}

TEST_CASE("After a kernel faults, its device refuses every call", "[runtime][driver]") {
  if (test::RanInChildProcess()) return;
  const test::Stream stream;
  DeviceMemory memory = NewDeviceMemory(256);
  harness::Gate gate(stream);
  REQUIRE_CUDA(harness::CrashDevice(stream));
  const Event event = RecordedOn(stream);
  gate.Open();
  CHECK(cudaStreamSynchronize(stream) == cudaErrorIllegalAddress);
  CHECK(cudaGetLastError() == cudaErrorIllegalAddress);

  void* pointer = nullptr;
  CHECK(cudaMalloc(&pointer, 256) == cudaErrorIllegalAddress);
  CHECK(cudaEventQuery(event) == cudaErrorIllegalAddress);
  CHECK(cudaEventRecord(event, stream) == cudaErrorIllegalAddress);
  CHECK(cudaFree(memory.Release()) == cudaErrorIllegalAddress);
  CHECK(CurrentDevice() == 0);
}

}  // namespace runtime_test
