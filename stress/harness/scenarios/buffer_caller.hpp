// How a scenario's thread calls the typed buffers, and checks their contents.
#pragma once

#include <algorithm>
#include <atomic>
#include <optional>
#include <string>
#include <type_traits>

#include "caching_allocator/buffer.hpp"
#include "stress/harness/trial/contents.hpp"

namespace stress::buffered {

using Word = std::uint64_t;
using DeviceWords = caching_allocator::DeviceBuffer<Word>;
using PinnedWords = caching_allocator::PinnedBuffer<Word>;
using SharedWords = caching_allocator::SharedBuffer<Word>;

struct Allocators {
  explicit Allocators(const caching_allocator::Options& options) : device(options), host(options) {}

  caching_allocator::CachingDeviceAllocator device;
  caching_allocator::CachingHostAllocator host;
  std::atomic<std::size_t> counted{0};  // Allocations that the trial has been told of.
};

/// Thrown by a call that met an injected fault. The rest of the round is dropped.
struct Abandoned {};

/// One thread's calls to the buffers, which are disturbed as Worker disturbs calls to an allocator.
class Caller final : private harness::Interceptor {
 public:
  Caller(Worker& its_worker, Allocators& its_allocators, Faults faults)
      : worker(its_worker), allocators(its_allocators), faults_(faults) {}

  template <typename Body>
  void Call(const char* operation, const Lane& lane, const Body& body) {
    worker.SetDevice(lane.stream.device);
    activity_.Enter({operation, 0, lane.stream.number, lane.stream.device});
    injector_.Begin(faults_ == Faults::kAllowed);
    std::optional<std::string> failure;
    try {
      body();
    } catch (const std::exception& error) {
      failure = error.what();
    }
    const bool injected = injector_.End().injected;
    activity_.Leave();
    if (injected) Recover(lane);
    if (failure && injected) throw Abandoned();
    if (failure) throw Violation({"cuda-error", std::string(operation) + " threw: " + *failure});
  }

  template <typename Buffer>
  Buffer New(std::size_t count, const Lane& lane) {
    Buffer buffer;
    const void* data = nullptr;
    Call("a buffer's constructor", lane, [&] {
      if constexpr (std::is_constructible_v<Buffer, decltype((allocators.host)), std::size_t, cudaStream_t>) {
        buffer = Buffer(allocators.host, count, lane.stream.handle);
        data = buffer.Read().data();
      } else {
        buffer = Buffer(allocators.device, count, lane.stream.handle);
        data = buffer.data();
      }
    });
    Count(data, buffer.size_bytes(), lane);
    return buffer;
  }

  template <typename Owner>
  void Drop(Owner& owner) {
    Call("a destructor", worker.AnyLane(), [&owner] { owner = Owner(); });
  }

  /// Behind a kernel, so that it is still queued when the caller goes on.
  template <typename To, typename From>
  void CopyLate(To& to, const From& from, Lane& lane) {
    Delay(worker, lane);
    Call("CopyAsync", lane, [&] { caching_allocator::CopyAsync(to, from, lane.stream.handle); });
  }

  template <typename Buffer>
  void StampOn(Lane& lane, Buffer& buffer, Word stamp) {
    Word* words = nullptr;
    Call("Write", lane, [&] { words = buffer.Write(lane.stream.handle); });
    StampOn(lane, words, buffer.size_bytes(), stamp);
  }

  template <typename Buffer>
  void CheckLateOn(Lane& lane, const Buffer& buffer, Word stamp) {
    const Word* words = nullptr;
    Call("Read", lane, [&] { words = buffer.Read(lane.stream.handle); });
    Delay(worker, lane);
    CheckOn(lane, words, buffer.size_bytes(), stamp);
  }

  static void StampOn(Lane& lane, void* data, std::size_t bytes, Word stamp) {
    lane.busy = true;
    Require(harness::Stamp(lane.stream.handle, data, bytes, stamp), "launching a stamp");
  }

  static void CheckOn(Lane& lane, const void* data, std::size_t bytes, Word stamp) {
    lane.busy = true;
    Require(harness::Check(lane.stream.handle, data, bytes, stamp, lane.report), "launching a check");
  }

  void Fill(PinnedWords& buffer, Word stamp, const Lane& lane) {
    Call("Write", lane, [&] { std::fill_n(buffer.Write().data(), buffer.size(), stamp); });
  }

  void CheckOnHost(const PinnedWords& buffer, Word stamp, const Lane& lane) {
    const Word* words = nullptr;
    Call("Read", lane, [&] { words = buffer.Read().data(); });
    CheckOnHost(words, buffer.size(), stamp);
  }

  void CheckOnHost(const Word* words, std::size_t count, Word stamp) {
    for (std::size_t i = 0; i < count; ++i) {
      const Word found = words[i];
      if (found != stamp) worker.ThrowCorruption({1, reinterpret_cast<std::uintptr_t>(words + i), stamp, found});
    }
  }

  Word NewStamp(const Lane& lane) { return MakeStamp(PartyOn(lane), worker.random().Next()); }
  /// A buffer is stamped from end to end, so even on a heap few are large.
  std::size_t AnyCount() {
    Random& random = worker.random();
    if (!worker.spec().heap || random.OneIn(2)) return random.UpToPowerOfTwo(5, 7);
    return random.UpToPowerOfTwo(8, random.OneIn(8) ? 17 : 11);
  }

  Worker& worker;
  Allocators& allocators;

 private:
  // A destructor has no way to report an event that it could not destroy, and the audit would call it a leak.
  cudaError_t Before(const harness::Call& call) override {
    return call.name == "cudaEventDestroy" ? cudaSuccess : injector_.Before(call);
  }
  void After(const harness::Call& call, cudaError_t result) override { injector_.After(call, result); }

  [[nodiscard]] Party PartyOn(const Lane& lane) const {
    return {worker.thread(), lane.stream.number, lane.stream.device};
  }

  // The injected failure may have been that of the very call that restores the device.
  static void Recover(const Lane& lane) {
    cudaGetLastError();
    Require(cudaSetDevice(lane.stream.device), "selecting a device");
  }

  // Only a buffer knows when it frees, so the tracker is just asked who had the block before.
  void Count(const void* data, std::size_t bytes, const Lane& lane) {
    const auto address = reinterpret_cast<std::uintptr_t>(data);
    worker.Track(address, bytes, lane.stream, 0);
    worker.epoch().trial().tracker().Freeing(address, "left to a buffer", PartyOn(lane));
    allocators.counted.fetch_add(1, std::memory_order_relaxed);
  }

  const Faults faults_;
  Activity& activity_ = worker.epoch().trial().activity(worker.thread());
  FaultInjector injector_{worker.epoch(), worker.thread(), worker.random().Next()};
  harness::ScopedInterceptor interception_{*this};
};

}  // namespace stress::buffered
