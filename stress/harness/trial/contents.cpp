#include "stress/harness/trial/contents.hpp"

#include <algorithm>
#include <chrono>

namespace stress {
namespace {

constexpr std::size_t kWord = sizeof(std::uint64_t);
constexpr std::chrono::microseconds kScratchTime{20};

std::uint64_t* Head(const Block& block) { return static_cast<std::uint64_t*>(block.data); }
std::size_t WindowBytes(std::size_t room) { return std::min(room, kWindowBytes) / kWord * kWord; }
std::size_t HeadBytes(const Block& block) { return WindowBytes(block.bytes); }

/// Visits the places where an earlier user of the memory has its head: the block's own head, and its seam.
template <typename Visit>
void ForEachHead(const Block& block, const Visit& visit) {
  visit(Head(block), HeadBytes(block));
  const std::size_t seam_bytes = WindowBytes(block.bytes - block.seam);
  if (block.seam != 0 && seam_bytes != 0) visit(Head(block) + (block.seam / kWord), seam_bytes);
}

/// Also visits the tail of a large block, which shows a block smaller than was asked for.
template <typename Visit>
void ForEachWindow(const Block& block, const Visit& visit) {
  ForEachHead(block, visit);
  if (block.bytes >= 2 * kWindowBytes) visit(Head(block) + ((block.bytes - kWindowBytes) / kWord), kWindowBytes);
}

cudaStream_t QueueOn(Worker& worker, Lane& lane) {
  worker.SetDevice(lane.stream.device);
  lane.busy = true;
  return lane.stream.handle;
}

void VerifyOnHost(Worker& worker, const Block& block) {
  ForEachWindow(block, [&](const std::uint64_t* words, std::size_t bytes) {
    for (std::size_t i = 0; i < bytes / kWord; ++i) {
      if (const std::uint64_t found = words[i]; found != block.stamp) {
        worker.ThrowCorruption({1, block.address(), block.stamp, found});
      }
    }
  });
}

}  // namespace

void Fill(Worker& worker, const Block& block, Lane& lane) {
  ForEachWindow(block, [&](std::uint64_t* words, std::size_t bytes) {
    if (block.memory == Memory::kPinned) {
      std::fill_n(words, bytes / kWord, block.stamp);
    } else {
      Require(harness::Stamp(QueueOn(worker, lane), words, bytes, block.stamp), "launching a stamp");
    }
  });
}

void CheckInPlace(Worker& worker, const Block& block, Lane& lane) {
  ForEachWindow(block, [&](const std::uint64_t* words, std::size_t bytes) {
    Require(harness::Check(QueueOn(worker, lane), words, bytes, block.stamp, lane.report), "launching a check");
  });
}

void Verify(Worker& worker, const Block& block, Lane& lane) {
  if (block.memory == Memory::kDevice) {
    CheckInPlace(worker, block, lane);
    return;
  }
  cudaStream_t stream = QueueOn(worker, lane);
  VerifyOnHost(worker, block);
  worker.NoteCopy(block);
  Require(cudaMemcpyAsync(lane.staging, block.data, HeadBytes(block), cudaMemcpyHostToDevice, stream),
          "queueing a copy to the device");
  Require(harness::Check(stream, lane.staging, HeadBytes(block), block.stamp, lane.report), "launching a check");
}

void UseAsScratch(Worker& worker, const Block& block, Lane& lane) {
  ForEachHead(block, [&](std::uint64_t* words, std::size_t bytes) {
    Require(harness::StampHoldCheck(QueueOn(worker, lane), words, bytes, block.stamp, kScratchTime, lane.report),
            "launching a kernel");
  });
}

void Download(Worker& worker, const Block& block, Lane& lane) {
  cudaStream_t stream = QueueOn(worker, lane);
  Require(harness::Stamp(stream, lane.staging, HeadBytes(block), block.stamp), "launching a stamp");
  Require(cudaMemcpyAsync(block.data, lane.staging, HeadBytes(block), cudaMemcpyDeviceToHost, stream),
          "queueing a copy to the host");
  Delay(worker, lane);
  Require(harness::Check(stream, block.data, HeadBytes(block), block.stamp, lane.report), "launching a check");
}

void Delay(Worker& worker, Lane& lane) {
  const std::chrono::microseconds duration(worker.random().UpToPowerOfTwo(5, 7));
  Require(harness::Spin(QueueOn(worker, lane), duration), "launching a kernel");
}

void Use(Worker& worker, const Block& block, Lane& lane) {
  Fill(worker, block, lane);
  Delay(worker, lane);
  Verify(worker, block, lane);
}

void CheckLateAndFree(Worker& worker, const Block& block) {
  Delay(worker, worker.LaneOf(block));
  Verify(worker, block, worker.LaneOf(block));
  worker.Free(block);
}

void ReuseInAStreak(Worker& worker, std::size_t bytes, Lane& lane) {
  constexpr int kPairs = 70;
  constexpr int kPairsWithWork = 3;
  if (!worker.spec().subject->extended) return;
  for (int left = kPairs; left > 0; --left) {
    const auto block = worker.Allocate(Memory::kDevice, bytes, lane);
    if (!block) return;
    if (left <= kPairsWithWork) UseAsScratch(worker, *block, lane);
    worker.Free(*block);
  }
}

void FreeWhenIdle(Worker& worker, const Block& block, Lane& lane) {
  if (!worker.spec().subject->has_free_idle) {
    worker.Free(block);
  } else if (worker.random().OneIn(2)) {
    worker.FreeInHostFunction(block, lane);
  } else {
    worker.Synchronize(lane);
    worker.FreeIdle(block);
  }
}

void Order(Worker& worker, const Lane& first, Lane& waiter) {
  cudaStream_t stream = QueueOn(worker, waiter);
  cudaEvent_t event = nullptr;
  Require(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  Require(cudaEventRecord(event, first.stream.handle), "recording an event");
  Require(cudaStreamWaitEvent(stream, event, 0), "making a stream wait");
  Require(cudaEventDestroy(event), "destroying an event");
}

}  // namespace stress
