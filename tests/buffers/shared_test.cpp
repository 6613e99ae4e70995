// Lazy cloning.
#include <atomic>
#include <future>
#include <vector>

#include "tests/buffers/fixtures.hpp"

namespace buffer_test {
namespace {

constexpr std::size_t kThreads = 4;

/// Runs body(thread) on threads that start together, and passes on what they throw.
template <typename Body>
void InParallel(Body body) {
  std::promise<void> start;
  const std::shared_future<void> started = start.get_future().share();
  std::vector<std::future<void>> threads;
  threads.reserve(kThreads);
  for (std::size_t thread = 0; thread < kThreads; ++thread) {
    threads.push_back(std::async(std::launch::async, [&body, started, thread] {
      started.wait();
      body(thread);
    }));
  }
  start.set_value();
  for (auto& thread : threads) thread.get();
}

void Launched(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorName(error));
}

TEST_CASE_METHOD(Bench, "clones share a block until one is written", "[buffers]") {
  auto original = NewFilled<Shared>(1);
  const Word* block = original.Read(first);
  CHECK(original.Write(first) == block);
  Shared clone = original;
  CHECK(clone.IsShared());
  CHECK(clone.Read(second) == block);
  CHECK(device.live_blocks.size() == 1);

  CHECK(clone.Write(second) != block);
  CHECK(device.live_blocks.size() == 2);
  CHECK_FALSE(original.IsShared());
  CHECK(DeviceHolds(clone, 1));
  Stamp(clone, 2, second);
  CHECK(DeviceHolds(original, 1));
  CHECK(DeviceHolds(clone, 2));
  CHECK(original.Write(first) == block);

  clone = original;
  CHECK(device.live_blocks.size() == 1);
}

TEST_CASE_METHOD(Bench, "the lazy copy follows the last write, and precedes the next", "[buffers]") {
  Shared original(device, kWords, first);
  Gate gate(GENERATE(false, true) ? first : second);
  Stamp(original, 1, first);
  Shared clone = original;
  static_cast<void>(clone.Write(second));
  Stamp(original, 2, third);  // In place.
  CHECK(IsBusy(third));
  gate.Open();
  CHECK(DeviceHolds(clone, 1));
  CHECK(DeviceHolds(original, 2));
}

TEST_CASE_METHOD(Bench, "a shared block outlasts every stream that read it", "[buffers]") {
  Pinned result = NewPinned(0);
  Gate gate(second);
  {
    const auto original = NewFilled<Shared>(1);
    CopyAsync(result, Shared(original), second);
  }
  CHECK(device.live_blocks.empty());
  const auto next = NewFilled<Shared>(2);
  first.Synchronize();
  gate.Open();
  CHECK(Holds(result, 1));
}

TEST_CASE_METHOD(Bench, "a shared buffer takes over a device buffer's work", "[buffers]") {
  Device buffer(device, kWords, first);
  const Word* block = buffer.data();
  const bool own_stream = GENERATE(false, true);
  Gate gate(own_stream ? first : second);
  REQUIRE_CUDA(
      harness::Stamp(own_stream ? first : second, own_stream ? buffer.data() : buffer.Write(second), kBytes, 1));
  const Shared shared(std::move(buffer));
  CHECK(shared.Read(third) == block);
  CHECK(IsBusy(third));
}

TEST_CASE_METHOD(Bench, "copying into part of a clone keeps the rest, and the original", "[buffers]") {
  const auto original = NewFilled<Shared>(1);
  Shared clone = original;
  Pinned pinned = NewPinned(2);
  CopyAsync(clone, 1, pinned, 0, 1, second);
  CopyAsync(pinned, clone, third);
  CHECK(std::vector<Word>(pinned.Read().begin(), pinned.Read().begin() + 3) == std::vector<Word>{1, 2, 1});
  CHECK(DeviceHolds(original, 1));
}

TEST_CASE_METHOD(Bench, "the lazy copy stays on the block's device", "[buffers]") {
  test::SkipUnlessDevices(2);
  const auto original = NewFilled<Shared>(1);
  Shared clone = original;
  {
    const allocator_test::OnDevice there(1);
    static_cast<void>(clone.Write(second));
  }
  CHECK(device.cached_bytes[0].live == 2 * kBytes);
  CHECK(DeviceHolds(clone, 1));
}

TEST_CASE_METHOD(Bench, "a write that fails leaves the clone as it was", "[buffers]") {
  const auto original = NewFilled<Shared>(1);
  Shared clone = original;
  {
    const Calls calls(Calls::Failing(
        GENERATE("cudaMalloc", "cudaMemcpyAsync", "cudaStreamWaitEvent", "cudaEventRecord", "cuCtxGetDevice"),
        cudaErrorMemoryAllocation));
    CHECK_THROWS(clone.Write(second));
  }
  CHECK(clone.Read(second) == original.Read(second));
  CHECK(device.live_blocks.size() == 1);
  CHECK(DeviceHolds(clone, 1));
}

TEST_CASE_METHOD(Bench, "the last other handle may vanish in the middle of a lazy copy", "[buffers]") {
  auto original = NewFilled<Shared>(1);
  Shared clone = original;
  const bool overwrite = GENERATE(false, true);
  const Calls calls(Calls::Once("cudaMemcpyAsync", [&] {
    OnAnotherThread([&] {
      if (!overwrite) original = Shared();
      if (!overwrite) original = Shared(device, kWords, first);
      Launched(harness::Stamp(first, original.Write(first), kBytes, 2));
      first.Synchronize();
    });
  }));
  static_cast<void>(clone.Write(second));
  CHECK(DeviceHolds(clone, 1));
  CHECK(DeviceHolds(original, 2));
}

TEST_CASE_METHOD(Bench, "handles are cloned, written and dropped from many threads", "[buffers]") {
  const std::vector<Stream> streams(kThreads);
  std::atomic<int> wrong{0};
  for (Word round = 0; round < 40; ++round) {
    std::vector<Shared> handles(kThreads, NewFilled<Shared>(round));
    InParallel([&](std::size_t thread) {
      const cudaStream_t stream = streams[thread];
      Shared own = std::move(handles[thread]);
      Pinned before(host, kWords, stream);
      Pinned after(host, kWords, stream);
      CopyAsync(before, Shared(own), stream);
      if ((thread + round) % 3 == 0) {
        own = Shared();
      } else {
        Launched(harness::Stamp(stream, own.Write(stream), kBytes, ~thread));
        CopyAsync(after, own, stream);
        if (!Holds(after, ~thread)) ++wrong;
      }
      if (!Holds(before, round)) ++wrong;
    });
    REQUIRE(device.live_blocks.empty());
  }
  CHECK(wrong == 0);
}

TEST_CASE_METHOD(Bench, "in a parallel scope a write that would copy is an error", "[buffers]") {
  auto buffer = NewFilled<Shared>(1);
  Shared clone = buffer;
  const Word* block = buffer.Read(first);
  {
    const ParallelScope scope(buffer);
    {
      const ParallelScope nested(buffer);
    }
    CHECK_THROWS_WITH(OnAnotherThread([&] { return buffer.Write(second); }), ContainsSubstring("would copy"));
    CHECK(buffer.Read(second) == block);
    CHECK(Shared(buffer).Write(second) != block);
    clone = Shared();
    CHECK_THROWS_AS(buffer.Write(second), std::logic_error);
  }
  CHECK(buffer.Write(second) == block);
  const ParallelScope scope(buffer);
  CHECK_THROWS_AS(clone = buffer, std::logic_error);
  CHECK(buffer.Write(second) == block);
}

TEST_CASE_METHOD(Bench, "a parallel loop follows earlier work, and later work follows all of it", "[buffers]") {
  constexpr std::size_t kSlice = kWords / kThreads;
  const std::vector<Stream> streams(kThreads);
  Pinned result = NewPinned(0);
  Shared buffer(device, kWords, first);
  Gate gate(GENERATE(false, true) ? first : streams[0]);
  Stamp(buffer, 1, first);
  {
    const ParallelScope scope(buffer);
    std::vector<Word*> pointers(kThreads);
    InParallel([&](std::size_t thread) { pointers[thread] = buffer.Write(streams[thread]); });
    // Only now, as if every thread had been overtaken between its Write and its launch.
    for (std::size_t thread = 0; thread < kThreads; ++thread) {
      REQUIRE_CUDA(harness::Stamp(streams[thread], pointers[thread] + (thread * kSlice), kSlice * sizeof(Word), 2));
    }
  }
  CopyAsync(result, buffer, second);
  gate.Open();
  CHECK(Holds(result, 2));
}

TEST_CASE_METHOD(Bench, "the streams of a parallel loop do not wait for each other", "[buffers]") {
  test::SkipUnlessSimulated();  // A GPU may run two streams one after the other.
  Shared buffer(device, kWords, first);
  const Gate gate(second);
  const ParallelScope scope(buffer);
  Stamp(buffer, 1, second);
  Stamp(buffer, 1, third);
  CHECK_FALSE(IsBusy(third));
}

}  // namespace
}  // namespace buffer_test
