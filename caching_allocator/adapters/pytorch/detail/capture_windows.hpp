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

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail::pytorch {

class CaptureWindows {
 public:
  using Key = GraphPools::Key;

  explicit CaptureWindows(CachingDeviceAllocator& allocator) : allocator_(allocator) {}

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

  // The capture has ended, and its graph is about to be destroyed.
  void Close(const Key& key) {
    CloseIf([&key](const Window& window) { return window.key == key; });
  }

  // PyTorch never ends a capture that has failed, and programs go on without it.
  void CloseFailed() {
    if (Rarely(is_open_.load())) CloseIf(IsOver);
  }

  cudaError_t Free(void* pointer) noexcept {
    {
      // This counts and then looks, and Open does the reverse. So at least one of them sees the other.
      const UnderWay counted(frees_);
      if (Usually(!is_open_.load())) return FreeNow(pointer);
    }
    return FreeInWindow(pointer);
  }

  // For when the memory is needed, even if a window is still open. True if any free had been put off.
  bool FinishFrees() {
    CloseFailed();
    return IsOpenInThisProcess() && FinishFrees(std::unique_lock(mutex_));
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

  template <typename Predicate>
  [[gnu::noinline]] void CloseIf(Predicate is_over) {
    if (!IsOpenInThisProcess()) return;
    std::unique_lock lock(mutex_);
    const std::size_t before = windows_.size();
    for (auto window = windows_.begin(); window != windows_.end();) {
      window = is_over(*window) ? windows_.erase(window) : std::next(window);
    }
    if (windows_.size() == before) return;
    AwaitFrees();
    if (!windows_.empty()) return;
    is_open_.store(false);
    FinishFrees(std::move(lock));
  }

  bool FinishFrees(std::unique_lock<std::mutex> lock) {
    const std::set<void*> pointers = std::exchange(put_off_, {});
    const UnderWay counted(frees_);
    lock.unlock();
    for (void* pointer : pointers) (void)FreeNow(pointer);
    return !pointers.empty();
  }

  [[gnu::noinline]] cudaError_t FreeInWindow(void* pointer) noexcept try {
    if (pointer == nullptr || fork_guard_.IsInherited()) return FreeNow(pointer);
    CloseFailed();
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
    ContextHandle unused = nullptr;
    const cudaError_t error = PoolOf(allocator_)->FindContextOfBlock(pointer, unused);
    ClearLastError(error);
    if (error == cudaErrorInvalidValue) return error;
    put_off_.insert(pointer);
    return cudaSuccess;
  }

  cudaError_t FreeNow(void* pointer) noexcept {
    const cudaError_t error = allocator_.DeviceFree(pointer);
    ClearLastError(error);
    return error;
  }

  CachingDeviceAllocator& allocator_;
  ForkGuard fork_guard_;
  // It is held while AwaitFrees waits. So a free that is counted takes neither this nor the interpreter's lock.
  std::mutex mutex_;
  std::vector<Window> windows_;       // Guarded by mutex_.
  std::set<void*> put_off_;           // Guarded by mutex_.
  std::atomic<bool> is_open_{false};  // Written under mutex_.
  std::atomic<int> frees_{0};         // Those under way.
};

}  // namespace detail::pytorch
CACHING_ALLOCATOR_END_NAMESPACE
