// What the allocators of device, pinned and managed memory have in common.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "detail/base/abstract_pool.hpp"
#include "detail/base/cub_settings.hpp"
#include "detail/gpu/default_stream.hpp"
#include "observer.hpp"
#include "options.hpp"
#include "statistics.hpp"

// nvcc's passes for the GPU have no use for the engine.
#if defined(CACHING_ALLOCATOR_IMPLEMENTATION) || (!defined(CACHING_ALLOCATOR_COMPILED) && !defined(__CUDA_ARCH__))
#include "detail/pool/make_pool.hpp"
#endif

CACHING_ALLOCATOR_BEGIN_NAMESPACE

/// Every method may be called from any thread, and leaves the thread's current context as it was. In a child that was
/// forked after the allocator's first use, each returns cudaErrorInitializationError or zeros, and makes no CUDA call.
class AllocatorBase {
 private:
  // First, since the public fields are initialised from these. StreamAttachment has a weak reference to the pool, and
  // so can tell that the allocator is gone.
  const std::shared_ptr<detail::AbstractPool> pool_;
  const Options& options_ = pool_->GetOptions();

 public:
  // NOLINTBEGIN(readability-identifier-naming): CUB's names.
  static constexpr unsigned INVALID_BIN = kNoBin;
  static constexpr std::size_t INVALID_SIZE = kNoLimit;
  static constexpr int INVALID_DEVICE_ORDINAL = -1;

  class BlockCount {
   public:
    using Field = std::size_t Usage::*;
    BlockCount(const AllocatorBase& allocator, Field count) : allocator_(allocator), count_(count) {}
    [[nodiscard]] std::size_t size() const { return allocator_.TotalUsage().*count_; }
    [[nodiscard]] bool empty() const { return size() == 0; }

   private:
    const AllocatorBase& allocator_;
    Field count_;
  };
  // NOLINTEND(readability-identifier-naming)

  const unsigned bin_growth = options_.bin_growth;
  const unsigned min_bin = options_.min_bin;
  const unsigned max_bin = options_.max_bin;
  const std::size_t min_bin_bytes = detail::BinBytes(bin_growth, min_bin);
  const std::size_t max_bin_bytes = detail::BinBytes(bin_growth, max_bin);
  /// Not to be read while another thread calls SetMaxCachedBytes.
  const std::size_t& max_cached_bytes = pool_->MaxCachedBytes();
  const bool skip_cleanup = options_.skip_cleanup;
  /// Not to be assigned while other threads use the allocator.
  bool debug = options_.debug;
  const BlockCount cached_blocks{*this, &Usage::cached_blocks};
  const BlockCount live_blocks{*this, &Usage::live_blocks};

  AllocatorBase(const AllocatorBase&) = delete;
  AllocatorBase& operator=(const AllocatorBase&) = delete;

  /// Waits for the cached blocks and releases them, unless skip_cleanup is set. Live blocks stay allocated, and so
  /// do a graph's until it has ended. Safe after a device reset, and after the CUDA runtime has shut down.
  virtual ~AllocatorBase() { pool_->Close(); }

  /// base^exponent, modulo 2^32.
  static constexpr unsigned IntPow(unsigned base, unsigned exponent) { return detail::WrappingPower(base, exponent); }

  /// The smallest power of `base` that is at least `value`. Where there is none: power 64 and SIZE_MAX.
  static void NearestPowerOf(unsigned& power, std::size_t& rounded_bytes, unsigned base, std::size_t value) {
    power = 0;
    while ((rounded_bytes = detail::SaturatingPower(base, power)) < value) ++power;
    if (rounded_bytes == kNoLimit) power = 64;
  }

  /// Why every allocation returns cudaErrorInvalidValue, or null if the configuration is good.
  [[nodiscard]] const char* ConfigurationError() const { return pool_->ConfigurationError(); }

  /// Frees a block after the work queued on `stream`, which may then reuse it at once. The allocation's stream is not
  /// touched and may be gone: as for cudaFreeAsync, the caller must have ordered `stream` after the block's use there.
  /// Streams given to RecordStream are still waited for. Errors are those of a plain free.
  CACHING_ALLOCATOR_STREAM_ABI cudaError_t FreeAsync(void* pointer, cudaStream_t stream) noexcept {
    return FreeBlock(INVALID_DEVICE_ORDINAL, pointer, detail::Explicit(stream));
  }

  /// Frees a block that the caller knows no work to be using, on any stream. Its streams may be gone. Any stream may
  /// have the block at once, unless the user before the caller is still at work on it.
  /// It makes no CUDA call and waits for nothing, so it also works in a host function. What the cap has no room for is
  /// left for a later call to release. Null succeeds; a pointer that is not a live block's gives cudaErrorInvalidValue.
  /// With Options::poison it does call CUDA, to fill the block, unless it is in a host function.
  cudaError_t FreeIdle(void* pointer) noexcept { return pool_->FreeIdle(pointer); }

  /// Says that the live block containing `pointer` is also used on `stream`, of any device. It will be neither reused
  /// nor released until the work queued there by the time of the free has ended, so the stream must live until the
  /// free. Null succeeds; any other pointer outside a live block gives cudaErrorInvalidValue.
  CACHING_ALLOCATOR_STREAM_ABI cudaError_t RecordStream(const void* pointer, cudaStream_t stream) noexcept {
    return pointer != nullptr ? pool_->RecordStream(pointer, detail::Explicit(stream)) : cudaSuccess;
  }

  /// Promises that `stream` stays alive, and is not captured, until DetachStream. Its frees then share events, and
  /// reusing its own blocks makes no CUDA call. Calls nest. A default stream gives cudaErrorInvalidValue, since its
  /// handle names many streams; a capturing one gives cudaErrorStreamCaptureUnsupported. See also StreamAttachment.
  cudaError_t AttachStream(cudaStream_t stream) noexcept {
    std::uint64_t key = 0;
    return pool_->Attach(stream, key);
  }

  /// Ends the promise, without waiting. The stream may then be destroyed, even with blocks still live, and even if
  /// this call fails. So a plain free of such a block never looks at the stream, and releases the block instead of
  /// caching it; if a capture has used the block, say so with RecordStream or FreeAsync during that capture.
  /// A block that was given this stream during a capture still needs it at its free.
  /// cudaErrorInvalidValue if the stream is not attached.
  cudaError_t DetachStream(cudaStream_t stream) noexcept { return pool_->Detach(stream, 0); }

  /// Takes memory for the stream's device now, until `bytes` are set aside there. They serve any sizes with no driver
  /// call, and stay until Trim or FreeAllCached. On failure nothing changes. With bins it gives cudaErrorNotSupported.
  CACHING_ALLOCATOR_STREAM_ABI cudaError_t Reserve(std::size_t bytes, cudaStream_t stream = nullptr) noexcept {
    return pool_->Reserve(bytes, detail::Explicit(stream));
  }

  /// Puts the graph that the stream is capturing in a set, which `set` names. The graphs of a set share the
  /// device blocks that they allocate, so they must never run at the same time. Call it before the first allocation.
  CACHING_ALLOCATOR_STREAM_ABI cudaError_t JoinGraphSet(cudaStream_t stream, std::uint64_t set) noexcept {
    return pool_->JoinGraphSet(detail::Explicit(stream), set);
  }

  /// Releases the blocks that have been cached longest until at most `keep_bytes` remain on each device.
  /// Across streams that order is approximate: see docs/memory.md.
  /// Blocks until they are idle and, with bins, until their device is. The heap's idle pages count as cached.
  cudaError_t Trim(std::size_t keep_bytes) noexcept { return pool_->Trim(keep_bytes); }

  cudaError_t FreeAllCached() noexcept { return Trim(0); }

  /// Sets the cap, and releases any excess as Trim does.
  cudaError_t SetMaxCachedBytes(std::size_t bytes) noexcept { return pool_->SetMaxCachedBytes(bytes); }

  /// Queries events to tell pending bytes from idle ones, but never waits. Takes time in proportion to cached blocks.
  [[nodiscard]] Statistics GetStatistics() const { return pool_->Stats(); }

  /// The blocks that callers have, in no order. It is safe while other threads allocate, but is then not of one
  /// instant. A template, as is Report, so that only a file which calls it compiles it.
  template <typename = void>
  [[nodiscard]] std::vector<LiveBlock> LiveBlocks() const {
    std::vector<LiveBlock> blocks;
    pool_->ListLiveBlocks([&blocks](LiveBlock& block) { blocks.push_back(std::move(block)); });
    return blocks;
  }

  /// Lines of text for each device: the totals, the limits, the driver's free memory, and the largest holders by label,
  /// by call stack and by block. It is as safe as LiveBlocks, and takes time in proportion to the blocks.
  template <typename = void>
  [[nodiscard]] std::string Report() const {
    std::string text;
    pool_->Report([&text](const char* line) { text.append(line).append(1, '\n'); });
    return text;
  }

  /// Lowers each peak in the statistics and in Report() to its present count.
  void ResetPeaks() noexcept { pool_->ResetPeaks(); }

  /// The observer sees the events from now on, and is kept until it is removed or the allocator ends. Before this
  /// returns, it gets OnReserve for all the memory that is already reserved. Null gives cudaErrorInvalidValue.
  cudaError_t AddObserver(std::shared_ptr<Observer> observer) noexcept {
    return pool_->AddObserver(std::move(observer));
  }

  /// Events that other threads have begun to report may still arrive. cudaErrorInvalidValue if it was not added.
  cudaError_t RemoveObserver(const Observer& observer) noexcept { return pool_->RemoveObserver(observer); }

 protected:
  template <typename = void>
  AllocatorBase(const Options& options, Memory memory) : pool_(detail::MakePool(options, memory, &debug)) {}

  // No stream given here is the null handle, but for a plain free's.
  cudaError_t AllocateInOrder(int device, void** pointer, std::size_t bytes, cudaStream_t stream) noexcept {
    return pool_->Allocate({device, bytes, stream, detail::Reuse::kInStreamOrder}, pointer);
  }
  cudaError_t AllocateFinished(int device, void** pointer, std::size_t bytes, cudaStream_t stream) noexcept {
    return pool_->Allocate({device, bytes, stream, detail::Reuse::kWhenFinished}, pointer);
  }
  cudaError_t FreeBlock(int device, void* pointer, cudaStream_t stream = nullptr) noexcept {
    return pool_->Free(device, pointer, stream, detail::Spelling::kOwn);
  }
  // A plain free that leaves alone the stream of a block which is not cached, as CUB's does.
  cudaError_t FreeAsCubDoes(int device, void* pointer) noexcept {
    return pool_->Free(device, pointer, nullptr, detail::Spelling::kCub);
  }

  [[nodiscard]] Usage TotalUsage(int device = INVALID_DEVICE_ORDINAL) const { return pool_->TotalUsage(device); }

  static TotalBytes ToTotalBytes(const Usage& usage) {
    return {usage.CachedBytes(), usage.live_bytes, usage.requested_bytes};
  }

 private:
  // Not public: for the other headers and the tests.
  friend const std::shared_ptr<detail::AbstractPool>& PoolOf(const AllocatorBase& allocator) { return allocator.pool_; }
};

CACHING_ALLOCATOR_END_NAMESPACE
