// An allocator, work whose result shows what it read, and the checks that every kind of graph must pass.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <thread>
#include <vector>

#include "caching_allocator/device_allocator.hpp"
#include "handles.hpp"
#include "kernels.hpp"

namespace graph_test {

using Blocks = std::vector<Words>;

bool Overlap(Words one, Words other);

/// Bins of every size with no cap, and then the heap.
caching_allocator::Options BinsThenHeap();

/// For what CUDA reports on a thread of its own.
template <typename Condition>
bool Eventually(Condition holds, std::chrono::seconds patience = std::chrono::seconds(10)) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

/// Holds back a stream's later work. It is a kernel, since a host function would also hold back CUDA's reports.
class Gate {
 public:
  explicit Gate(cudaStream_t stream);
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate();

  /// False if the kernel has given up, because some call waited for it.
  [[nodiscard]] bool IsShut() const;
  void Open();

 private:
  Owner<unsigned*, cudaFreeHost> flag_;
  Event passed_ = NewEvent();
};

/// What cudaGraphExecDestroy does about a launch that has not ended. It waits if the graph has a conditional node.
enum class Destroying : std::uint8_t { kReturnsAtOnce, kWaits };

/// A test that makes one runs with bins and with the heap, on small blocks and on large ones.
class Rig {
 public:
  Rig();
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  ~Rig();

  caching_allocator::CachingDeviceAllocator& Allocator() { return allocator_; }
  [[nodiscard]] cudaStream_t Main() const { return main_.get(); }
  [[nodiscard]] cudaStream_t Side() const { return side_.get(); }
  [[nodiscard]] Total* Sum() const { return sum_.get(); }
  [[nodiscard]] std::size_t HeldBytes() const { return Statistics().held_bytes; }

  Words Allocate(cudaStream_t stream);
  void Free(Words block);

  /// Adds `value` to the result, by way of a temporary, which it returns.
  Words Step(cudaStream_t stream, unsigned value);

  /// Waits for the main stream. Checks that the blocks that were added since the last check held this much together.
  void CheckResult(unsigned expected);

  void CheckLaunch(const Executable& executable, unsigned expected);

  /// Allocates on every stream, and checks that none gets any part of these blocks. Overwrites what it gets.
  void CheckKept(const Blocks& blocks);

  /// Checks that no graph has a block any more, and that all memory can go back to the driver.
  void CheckAllReturned();

  /// The blocks are kept while the executable lives, and then while its last launch waits. After that they return.
  void CheckLife(Executable executable, Graph source, const Blocks& blocks, unsigned expected,
                 Destroying destroying = Destroying::kReturnsAtOnce);

 private:
  [[nodiscard]] caching_allocator::MemoryStatistics Statistics() const;

  const caching_allocator::Options options_ = BinsThenHeap();
  const std::size_t words_;
  const Catch::ScopedMessage description_;
  const Stream main_ = NewStream();
  const Stream side_ = NewStream();
  const Stream outside_ = NewStream();
  const Owner<Total*, cudaFree> sum_ = NewOnDevice<Total>();
  caching_allocator::CachingDeviceAllocator allocator_{options_};
  Blocks outsiders_;  // They stay live, so that the cache has nothing else to give if it has a graph's block.
};

}  // namespace graph_test
