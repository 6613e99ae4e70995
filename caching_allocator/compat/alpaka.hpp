// Takes the place of cms::alpakatools::CachingAllocator for alpaka's CUDA back end. docs/migrating.md shows how.
// Without that back end it includes nothing of CUDA, and AlpakaAllocatorOr always gives the framework's own class.
#pragma once

#include "../version.hpp"  // First: below C++17, alpaka gives errors of its own.

#include <alpaka/alpaka.hpp>
#include <type_traits>

#ifdef ALPAKA_ACC_GPU_CUDA_ENABLED

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <cstring>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "../adapters/detail/address_map.hpp"
#include "../detail/gpu/fill.hpp"
#include "detail/alpaka_config.hpp"
#include "detail/alpaka_memory.hpp"
#include "detail/call_observer.hpp"
#include "detail/queue_keeper.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

template <typename Queue>
inline constexpr bool kIsCudaQueue =
    std::is_same_v<Queue, alpaka::QueueCudaRtBlocking> || std::is_same_v<Queue, alpaka::QueueCudaRtNonBlocking>;

}  // namespace detail

/// The memory of one CUDA device or, if TDev is alpaka::DevCpu, pinned memory. Any thread may call any method.
/// kFindMonitor is a function that gives the monitor in use or null, as CMSSW's cachingAllocatorMonitor does.
template <typename TDev, typename TQueue, auto kFindMonitor = nullptr>
class AlpakaCachingAllocator {
  static constexpr bool kIsPinned = std::is_same_v<TDev, alpaka::DevCpu>;
  static_assert(detail::kIsCudaQueue<TQueue> && (kIsPinned || std::is_same_v<TDev, alpaka::DevCudaRt>),
                "This class needs a CUDA queue, and a CUDA device or the host. For others, see AlpakaAllocatorOr.");

 public:
  using Device = TDev;
  using Queue = TQueue;
  using Event = alpaka::Event<Queue>;
  using Buffer = alpaka::Buf<Device, std::byte, alpaka::DimInt<1U>, std::size_t>;

  struct CachedBytes {
    std::size_t free = 0;
    std::size_t live = 0;
    std::size_t requested = 0;
  };

  /// As in CMSSW: `config` is its AllocatorConfig. With `reuse_on_same_queue`, a queue gets a block that it has just
  /// freed without waiting, so the memory is valid in the order of that queue only.
  template <typename Config>
  AlpakaCachingAllocator(const Device& device, const Config& config, bool reuse_on_same_queue, bool debug = false)
      : AlpakaCachingAllocator(device, config.binGrowth, config.minBin, config.maxBin, config.maxCachedBytes,
                               config.maxCachedFraction, reuse_on_same_queue, debug) {
    fills_ = detail::Fills::Of(config);
  }

  /// As in pixeltrack-standalone. For either cap, zero means none.
  AlpakaCachingAllocator(const Device& device, unsigned bin_growth, unsigned min_bin, unsigned max_bin,
                         std::size_t max_cached_bytes, double max_cached_fraction, bool reuse_on_same_queue, bool debug)
      : device_(alpaka::getNativeHandle(device)),
        memory_(
            MakeOptions(bin_growth, min_bin, max_bin,
                        detail::AlpakaCap(max_cached_bytes, max_cached_fraction, alpaka::getMemBytes(device)), debug),
            device_, reuse_on_same_queue) {}

  /// The block keeps `queue` alive. Throws std::runtime_error above the top bin, out of memory, and if CUDA fails.
  void* allocate(std::size_t bytes, const Queue& queue) {
    LiveBlock block{{queue.m_spQueueImpl, alpaka::getNativeHandle(queue)}, bytes};
    if (IsWatched()) return AllocateWatched(block);
    void* const pointer = memory_.Allocate(bytes, block.queue.stream);
    FreeOnFailure(pointer, [&] { live_.Put(pointer, std::move(block)); });
    return pointer;
  }

  /// Frees a block after the work queued on its queue so far. Throws std::runtime_error for a pointer that is not a
  /// live block's, and never because CUDA fails.
  void free(void* pointer) {
    std::optional<LiveBlock> block = live_.Take(pointer);
    if (!block) RefusePointer(pointer);
    IsWatched() ? FreeWatched(pointer, *block) : memory_.Free(pointer);
    detail::QueueKeeper::Instance().Keep(std::move(block->queue));
  }

  [[nodiscard]] CachedBytes cacheStatus() const {
    const Usage usage = memory_.TotalUsage();
    return {usage.CachedBytes(), usage.live_bytes, usage.requested_bytes};
  }

  /// Waits for the cached blocks, and releases them.
  void freeAllCached() {
    detail::SucceededElseClear(memory_.FreeAllCached());
    detail::QueueKeeper::Instance().DropSpare();
  }

  /// For statistics, Trim, RecordStream and attaching streams. Do not free through it.
  [[nodiscard]] AllocatorBase& GetAllocator() { return memory_; }

 private:
  static constexpr bool kHasMonitor = !std::is_null_pointer_v<decltype(kFindMonitor)>;

  struct LiveBlock {
    detail::QueueRef queue;
    std::size_t bytes = 0;  // What was requested or, once it has been measured, the whole block.
  };

  struct QueueDropper {
    ~QueueDropper() { detail::QueueKeeper::Instance().DropSpare(); }
  };

  static Options MakeOptions(unsigned growth, unsigned min_bin, unsigned max_bin, std::size_t cap, bool debug) {
    Options options = detail::CubOptions(growth, min_bin, max_bin, cap);
    options.debug = debug;
    if (kIsPinned) options.pinned_flags = cudaHostAllocMapped;
    return options;
  }

  [[noreturn]] static void RefusePointer(const void* pointer) {
    std::ostringstream text;
    text << "cannot free " << pointer << ", which is not a live block";
    throw std::runtime_error(detail::Message(text.str()));
  }

  template <typename Step>
  void FreeOnFailure(void* pointer, Step step) try {
    step();
  } catch (...) {
    memory_.Free(pointer);
    throw;
  }

  // --- Fills and the monitor. No lock is held during either: a fill may wait for its queue, and a monitor may call us.

  [[nodiscard]] bool IsWatched() const {
    bool is_watched = fills_.Any();
    WithMonitor([&is_watched](auto& /*monitor*/, auto /*device*/) { is_watched = true; });
    return is_watched;
  }

  // As with an Observer, an exception must not lose a block, or escape from the destructor of a buffer.
  template <typename Tell>
  void WithMonitor([[maybe_unused]] Tell tell) const noexcept {
    if constexpr (kHasMonitor) {
      try {
        if (auto* const monitor = kFindMonitor()) tell(*monitor, detail::DeviceFor(monitor, device_, kIsPinned));
      } catch (...) {
        (void)std::fputs("caching_allocator: the monitor threw an exception\n", stderr);
      }
    }
  }

  void TellUsage() const {
    WithMonitor([this](auto& monitor, auto device) {
      const CachedBytes status = cacheStatus();
      monitor.onUsage(device, status.live, status.free, status.requested);
    });
  }

  // Not before it is needed, since an observer slows every call. If it cannot be added, sizes are those requested.
  detail::CallObserver::Call BeginCall() {
    std::call_once(observer_added_, [this] { (void)memory_.AddObserver(observer_); });
    return detail::CallObserver::Call(*observer_);
  }

  void* AllocateWatched(LiveBlock& block) {
    const std::size_t requested = block.bytes;
    detail::CallObserver::Call call = BeginCall();  // NOLINT(misc-const-correctness): the observer writes to it.
    void* const pointer = memory_.Allocate(requested, block.queue.stream);
    block.bytes = std::max(call.allocated_bytes, requested);
    const bool is_hit = !call.has_reserved;
    FreeOnFailure(pointer, [&] {
      FillNew(pointer, block, is_hit ? fills_.reused : fills_.fresh);
      live_.Put(pointer, block);
    });
    WithMonitor([&](auto& monitor, auto device) {
      monitor.onAllocate(device, pointer, block.bytes, requested, is_hit, detail::KeyOf(block.queue.owner.get()));
    });
    TellUsage();
    return pointer;
  }

  void FreeWatched(void* pointer, const LiveBlock& block) {
    detail::SucceededElseClear(FillInQueue(pointer, block, FillAtFree(block)));
    const auto tell = [&](std::size_t bytes) {
      WithMonitor([&](auto& monitor, auto device) {
        monitor.onFree(device, pointer, bytes, detail::KeyOf(block.queue.owner.get()));
      });
    };
    detail::CallObserver::Call call = BeginCall();
    call.before_reuse = std::cref(tell);  // A reference, so that nothing is allocated.
    memory_.Free(pointer);
    call.Freeing(block.bytes);  // The allocator does not report a block that died with a reset.
    TellUsage();
  }

  // Near the cap, another thread's call may change the block's fate between this and the free.
  [[nodiscard]] detail::Fills::Byte FillAtFree(const LiveBlock& block) const {
    if (fills_.cached == fills_.released) return fills_.cached;
    return cacheStatus().free + block.bytes <= memory_.max_cached_bytes ? fills_.cached : fills_.released;
  }

  void FillNew(void* pointer, const LiveBlock& block, detail::Fills::Byte byte) const {
    if (byte && memory_.IsReadyForCpu()) {
      std::memset(pointer, *byte, block.bytes);
    } else {
      detail::Check(FillInQueue(pointer, block, byte), "fill a block");
    }
  }

  static cudaError_t FillInQueue(void* pointer, const LiveBlock& block, detail::Fills::Byte byte) {
    if (!byte) return cudaSuccess;
    const cudaStream_t stream = block.queue.stream;
    return detail::InContextOf(stream, [&] {
      const cudaError_t error = detail::FillInOrder(pointer, *byte, block.bytes, stream);
      const bool blocks = std::is_same_v<Queue, alpaka::QueueCudaRtBlocking>;
      return blocks && error == cudaSuccess ? cudaStreamSynchronize(stream) : error;
    });
  }

  detail::AddressMap<LiveBlock> live_;
  QueueDropper dropper_;  // Before memory_, whose destructor waits for the queues' work.
  const int device_;
  detail::AlpakaMemory<std::conditional_t<kIsPinned, CachingHostAllocator, CachingDeviceAllocator>> memory_;
  detail::Fills fills_;
  const std::shared_ptr<detail::CallObserver> observer_ = std::make_shared<detail::CallObserver>();
  std::once_flag observer_added_;
};

/// Our class for a CUDA queue, and the framework's own `Other` for any other back end.
template <template <typename, typename> class Other, typename TDev, typename TQueue, auto kFindMonitor = nullptr>
using AlpakaAllocatorOr = std::conditional_t<detail::kIsCudaQueue<TQueue>,
                                             AlpakaCachingAllocator<TDev, TQueue, kFindMonitor>, Other<TDev, TQueue>>;

CACHING_ALLOCATOR_END_NAMESPACE

#else

CACHING_ALLOCATOR_BEGIN_NAMESPACE

template <template <typename, typename> class Other, typename TDev, typename TQueue, auto = nullptr>
using AlpakaAllocatorOr = Other<TDev, TQueue>;

CACHING_ALLOCATOR_END_NAMESPACE

#endif
