// Keeps other threads' frees away from a capture.
//
// The engine's free looks at a block's streams, and then records an event or adds to a graph. That goes wrong if
// another thread begins or ends a capture in between. A C++ program can avoid that, but Python's collector frees on any
// thread. So a window is open from just before a capture until just after it. Opening and closing one wait for the
// frees under way, and in between the frees of threads that take no part in the capture are put off.
#pragma once

#include <c10/cuda/CUDAStream.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <iterator>
#include <mutex>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "../../../detail/base/lifetimes.hpp"
#include "../../../detail/base/os.hpp"
#include "../../../detail/gpu/stream_handle.hpp"
#include "../../../device_allocator.hpp"
#include "graph_pools.hpp"
#include "ledger.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail::pytorch {

class CaptureWindows {
 public:
  using Key = GraphPools::Key;

  CaptureWindows(CachingDeviceAllocator& allocator, Ledger& ledger) : allocator_(allocator), ledger_(ledger) {}

  // This thread is about to capture its current stream.
  void Open(const Key& key) {
    constexpr std::chrono::seconds kTimeToStart{10};
    cudaStream_t stream = Explicit(c10::cuda::getCurrentCUDAStream(key.first));
    fork_guard_.Enter();
    CloseFailed();
    const std::scoped_lock lock(mutex_);
    windows_.push_back({key, stream, std::this_thread::get_id(), {}});
    is_open_.store(true);
    AwaitFrees();
    windows_.back().starts_by = After(kTimeToStart);
  }

  // The capture has ended, and its graph is about to be destroyed. So may be the streams of the put-off frees.
  void Close(const Key& key) {
    if (IsOpenInThisProcess())
      CloseIf(std::unique_lock(mutex_), [&key](const Window& each) { return each.key == key; });
    AwaitBatches();
  }

  // PyTorch never ends a capture that has failed, and programs go on without it. Allocations call this, so it is left
  // for a later call if the mutex is taken: its holder may be waiting for a free that waits for the device.
  void CloseFailed() {
    if (Usually(!IsOpenInThisProcess())) return;
    if (std::unique_lock lock(mutex_, std::try_to_lock); lock) CloseIf(std::move(lock), IsOver);
  }

  cudaError_t Free(void* pointer) noexcept {
    {
      // This counts and then looks, and Open does the reverse. So at least one of them sees the other.
      const UnderWay counted(frees_);
      if (Usually(!is_open_.load())) return FreeNow(pointer);
    }
    return FreeInWindow(pointer);
  }

  // For when the memory is needed, even if a window is still open. True if any thread has finished put-off frees since
  // this one last asked.
  bool FinishFrees() {
    CloseFailed();
    if (IsOpenInThisProcess()) FinishBatch(std::unique_lock(mutex_));
    AwaitBatches();
    thread_local std::uint64_t seen = 0;
    const std::uint64_t finished = finished_batches_.load();
    return std::exchange(seen, finished) != finished;
  }

 private:
  struct Window {
    Key key;
    cudaStream_t stream;
    std::thread::id opener;
    // Until then, only the opener can tell a capture that has failed from one that is yet to start.
    Deadline starts_by;
  };

  class UnderWay {
   public:
    explicit UnderWay(std::atomic<int>& count) : count_(count) { ++count_; }
    ~UnderWay() { --count_; }
    UnderWay(const UnderWay&) = delete;
    UnderWay& operator=(const UnderWay&) = delete;

   private:
    std::atomic<int>& count_;
  };

  static bool IsOver(Window& window) {
    if (!IsCapturing(window.stream)) return window.opener == std::this_thread::get_id() || HasPassed(window.starts_by);
    window.starts_by = {};
    return false;
  }

  // Autograd's threads take part too, and the capture must be able to reuse what they free.
  static bool HasThisThread(const Window& window) {
    if (window.opener == std::this_thread::get_id()) return true;
    cudaStream_t current = Explicit(c10::cuda::getCurrentCUDAStream(window.key.first));
    return !IsDefaultStream(current) && IsCapturing(current);
  }

  // A forked child must not touch the mutex, which a thread of its parent may have held.
  [[nodiscard]] bool IsOpenInThisProcess() const { return is_open_.load() && !fork_guard_.IsInherited(); }

  // The caller holds the mutex, so no new free starts.
  void AwaitFrees() const {
    while (frees_.load() != 0) Nap();
  }

  // The caller holds no lock.
  void AwaitBatches() const {
    while (batches_.load() != 0 && !fork_guard_.IsInherited()) Nap();
  }

  template <typename Predicate>
  [[gnu::noinline]] void CloseIf(std::unique_lock<std::mutex> lock, Predicate is_over) {
    const std::size_t before = windows_.size();
    for (auto window = windows_.begin(); window != windows_.end();) {
      window = is_over(*window) ? windows_.erase(window) : std::next(window);
    }
    if (windows_.size() == before) return;
    AwaitFrees();
    if (windows_.empty()) FinishBatch(std::move(lock));
  }

  void FinishBatch(std::unique_lock<std::mutex> lock) {
    const std::set<void*> pointers = std::exchange(put_off_, {});
    const UnderWay counted(frees_);
    const UnderWay batch(batches_);
    is_open_.store(!windows_.empty());  // After the count, so that whoever finds no window finds the batch.
    lock.unlock();
    for (void* pointer : pointers) (void)FreeNow(pointer);
    if (!pointers.empty()) ++finished_batches_;
  }

  [[gnu::noinline]] cudaError_t FreeInWindow(void* pointer) noexcept try {
    if (pointer == nullptr || fork_guard_.IsInherited()) return FreeNow(pointer);
    CloseFailed();
    (void)c10::cuda::getCurrentCUDAStream(0);  // A thread's first such call takes the dynamic loader's lock.
    std::unique_lock lock(mutex_);
    if (put_off_.count(pointer) != 0) return cudaErrorInvalidValue;
    if (!windows_.empty() && std::none_of(windows_.begin(), windows_.end(), HasThisThread)) return PutOff(pointer);
    const UnderWay counted(frees_);
    lock.unlock();
    return FreeNow(pointer);
  } catch (const std::exception&) {
    return cudaErrorMemoryAllocation;  // The block stays live.
  }

  // The caller holds the mutex. An address in no live block is refused now, since a new block may soon have it.
  cudaError_t PutOff(void* pointer) {
    BlockEvent unused;
    if (PoolOf(allocator_)->DescribeBlock(pointer, unused) == cudaErrorInvalidValue) return cudaErrorInvalidValue;
    put_off_.insert(pointer);
    return cudaSuccess;
  }

  cudaError_t FreeNow(void* pointer) noexcept {
    ledger_.CountFree(pointer);
    const cudaError_t error = allocator_.DeviceFree(pointer);
    ClearLastError(error);
    return error;
  }

  CachingDeviceAllocator& allocator_;
  Ledger& ledger_;
  ForkGuard fork_guard_;
  // It is held while AwaitFrees waits. So a free that is counted takes neither this nor the interpreter's lock.
  std::mutex mutex_;
  std::vector<Window> windows_;       // Guarded by mutex_.
  std::set<void*> put_off_;           // Guarded by mutex_.
  std::atomic<bool> is_open_{false};  // Written under mutex_.
  std::atomic<int> frees_{0};         // Those under way.
  std::atomic<int> batches_{0};       // Of put-off frees that some thread is finishing.
  std::atomic<std::uint64_t> finished_batches_{0};
};

}  // namespace detail::pytorch
CACHING_ALLOCATOR_END_NAMESPACE
