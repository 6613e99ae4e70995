// RecordStream, FreeAsync, stream-ordered pinned memory, and waiting instead of growing.
#include <array>
#include <cstring>
#include <optional>

#include "tests/allocator/fixtures.hpp"

namespace allocator_test {

TEST_CASE("A recorded block waits for every one of its streams", "[cross-stream]") {
  const Cache cache(EACH_KIND);
  const Stream owner;
  const Stream near;
  const Stream far(harness::CurrentRuntime().devices - 1);
  const Stream taker;
  const bool attach = GENERATE(false, true);
  std::optional<caching_allocator::StreamAttachment> attachment;
  if (attach) attachment.emplace(*cache, near);
  auto* block = static_cast<char*>(cache.Allocate(256, owner));
  REQUIRE_CUDA(cache->RecordStream(block, near));
  REQUIRE_CUDA(cache->RecordStream(block + 255, far));
  const std::array streams{&owner, &near, &far};
  const Stream& busy = *streams.at(GENERATE(0U, 1U, 2U));
  Gate gate(busy);
  cache.Free(block);
  CHECK(cache.Bytes().free == 256);
  CHECK_FALSE(cache.Offers(block, 256, taker));
  if (&busy != &owner) CHECK(cache.CycleInOrder(256, owner) != block);
  gate.Open();
  static_cast<void>(cache.Statistics());  // Records the attached stream's event, if nothing has yet.
  for (const Stream* stream : streams) stream->Synchronize();
  CHECK(cache.Offers(block, 256, taker));
}

TEST_CASE("Recording a block's own stream costs it nothing", "[cross-stream]") {
  const Cache cache(Kind::kDevice);
  const Stream stream;
  const Gate gate(stream);
  auto* block = static_cast<char*>(cache.Allocate(256, stream));
  CHECK(cache->RecordStream(block + 256, stream) == cudaErrorInvalidValue);
  REQUIRE_CUDA(cache->RecordStream(block, stream));
  cache.Free(block);
  CHECK(cache.Cycle(256, stream) == block);
}

TEST_CASE("The GPU receives what a pinned buffer held when it was freed", "[cross-stream]") {
  const Cache cache(Kind::kPinned);
  const runtime_test::DeviceMemory target = runtime_test::NewDeviceMemory(256);
  const Stream allocating;
  const Stream copying;
  Gate gate(copying);
  void* ones = std::memset(cache.Allocate(256, allocating), 1, 256);
  REQUIRE_CUDA(cudaMemcpyAsync(target, ones, 256, cudaMemcpyHostToDevice, copying));
  if (GENERATE(false, true)) {
    REQUIRE_CUDA(cache->FreeAsync(ones, copying));
  } else {
    REQUIRE_CUDA(cache->RecordStream(ones, copying));
    cache.Free(ones);
  }
  cache.Free(std::memset(cache.Allocate(256, allocating), 2, 256));
  gate.Open();
  copying.Synchronize();
  std::vector<char> received(256);
  REQUIRE_CUDA(cudaMemcpy(received.data(), target, 256, cudaMemcpyDeviceToHost));
  CHECK(received == std::vector<char>(256, 1));
}

TEST_CASE("FreeAsync hands a block to its stream, without touching the allocation's", "[cross-stream]") {
  const Cache cache(EACH_KIND);
  Stream gone(GENERATE(0, 1) % harness::CurrentRuntime().devices);
  const Stream freeing;
  const Stream other;
  void* block = cache.Allocate(256, gone);
  gone.Destroy();
  const Gate gate(freeing);
  REQUIRE_CUDA(cache->FreeAsync(block, freeing));
  CHECK(cache.Bytes().live == 0);
  CHECK(cache.CycleInOrder(256, freeing) == block);
  CHECK_FALSE(cache.Offers(block, 256, other));
}

TEST_CASE("A block that passes along three streams never overtakes the first", "[cross-stream]") {
  const Cache cache(Kind::kDevice);
  const Stream first;
  const Stream second;
  const Stream third;
  Gate gate(first);
  void* block = cache.Cycle(256, first);
  // The block's second user does nothing with it, so has no reason to order the streams.
  REQUIRE(cache.Allocate(256, first) == block);
  REQUIRE_CUDA(cache->FreeAsync(block, second));
  second.Synchronize();
  CHECK_FALSE(cache.Offers(block, 256, second));
  CHECK_FALSE(cache.Offers(block, 256, third));
  gate.Open();
  REQUIRE_CUDA(cudaDeviceSynchronize());
  CHECK(cache.Offers(block, 256, third));
}

TEST_CASE("A busy GiB goes to its own stream at once, and to another only by waiting", "[cross-stream]") {
  constexpr std::size_t kGiB = kKiB * kMiB;
  Options options = UncappedOptions();
  options.wait_for_pending = GENERATE(false, true);
  const Kind kind = EACH_KIND;
  const Cache cache(kind, options);
  const Stream busy;
  const Stream other(kind == Kind::kPinned ? harness::CurrentRuntime().devices - 1 : 0);
  Gate gate(busy);
  Calls calls(Calls::Once("cudaEventSynchronize", [&] { gate.Open(); }));
  void* block = cache.CycleInOrder(kGiB, busy);
  CHECK(cache.CycleInOrder(kGiB, busy) == block);
  CHECK(calls.counts["cudaEventSynchronize"] == 0);
  CHECK((cache.CycleInOrder(kGiB, other) == block) == options.wait_for_pending);
  CHECK((cudaStreamQuery(busy) == cudaSuccess) == options.wait_for_pending);
}

TEST_CASE("At the hard limit an allocation waits for a pending block, holding no list's mutex", "[cross-stream]") {
  Options options = UncappedOptions();
  options.max_total_bytes = 1024 + 256;
  const Cache cache(Kind::kPinned, options);
  const Stream stream;
  void* small = cache.Allocate(256, stream);
  Gate gate(stream);
  void* block = cache.Cycle(1024, stream);
  std::future<cudaError_t> freed;
  bool freed_meanwhile = false;
  const Calls calls(Calls::Once("cudaEventSynchronize", [&] {
    freed = std::async(std::launch::async, [&] { return cache.TryFree(small); });
    freed_meanwhile = freed.wait_for(runtime_test::kPatience) == std::future_status::ready;
    gate.Open();
  }));
  CHECK(cache.Cycle(1024, stream) == block);
  CHECK(freed_meanwhile);
  CHECK(cache.Statistics().driver_allocations == 2);
}

}  // namespace allocator_test
