// What CachingDeviceAllocator and CachingHostAllocator have in common.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <new>
#include <utility>

#include "detail/census.hpp"
#include "detail/configuration.hpp"
#include "detail/default_stream.hpp"
#include "detail/environment.hpp"
#include "detail/fork_guard.hpp"
#include "detail/inspector.hpp"
#include "detail/pool.hpp"
#include "options.hpp"
#include "statistics.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE

/// Every method may be called from any thread, and leaves the current device as it was. In a child that was forked
/// after the allocator's first use, each returns cudaErrorInitializationError or zeros, and makes no CUDA call.
class AllocatorBase {
 private:
  // First, since the public fields are initialised from them.
  const Options options_;
  const char* const problem_;
  detail::ForkGuard fork_guard_;
  std::unique_ptr<detail::Pool> pool_;

 public:
  // NOLINTBEGIN(readability-identifier-naming): CUB's names.
  static constexpr unsigned INVALID_BIN = kNoBin;
  static constexpr std::size_t INVALID_SIZE = kNoLimit;
  static constexpr int INVALID_DEVICE_ORDINAL = detail::kNoDevice;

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
  const std::size_t& max_cached_bytes = pool_->GetArenas().MaxCachedBytes();
  const bool skip_cleanup = options_.skip_cleanup;
  /// Not to be assigned while other threads use the allocator.
  bool debug = options_.debug;
  const BlockCount cached_blocks{*this, &Usage::cached_blocks};
  const BlockCount live_blocks{*this, &Usage::live_blocks};

  AllocatorBase(const AllocatorBase&) = delete;
  AllocatorBase& operator=(const AllocatorBase&) = delete;

  /// Waits for the cached blocks and releases them, unless skip_cleanup is set. Blocks that are live, or that a graph
  /// still holds, stay allocated. Safe after a device reset, and after the CUDA runtime has shut down.
  virtual ~AllocatorBase() {
    if (fork_guard_.IsInherited()) {
      [[maybe_unused]] const detail::Pool* possibly_mid_update = pool_.release();
      return;
    }
    if (!skip_cleanup) pool_->GetJanitor().ReleaseEverything();
    if (options_.report_leaks) inspector_.ReportLeaks(pool_->Index());
  }

  /// base^exponent, modulo 2^32.
  static constexpr unsigned IntPow(unsigned base, unsigned exponent) { return detail::WrappingPower(base, exponent); }

  /// The smallest power of `base` that is at least `value`. Where there is none: power 64 and SIZE_MAX.
  static void NearestPowerOf(unsigned& power, std::size_t& rounded_bytes, unsigned base, std::size_t value) {
    power = 0;
    while ((rounded_bytes = detail::SaturatingPower(base, power)) < value) ++power;
    if (rounded_bytes == kNoLimit) power = 64;
  }

  /// Why every allocation returns cudaErrorInvalidValue, or null if the configuration is good.
  [[nodiscard]] const char* ConfigurationError() const { return problem_; }

  /// Frees a block after the work queued on `stream`, which may then reuse it at once. The allocation's stream is not
  /// touched and may be gone: as for cudaFreeAsync, the caller must have ordered `stream` after the block's use there.
  /// Streams given to RecordStream are still waited for. Errors are those of a plain free.
  CACHING_ALLOCATOR_STREAM_ABI cudaError_t FreeAsync(void* pointer, cudaStream_t stream) noexcept {
    return Free(INVALID_DEVICE_ORDINAL, pointer, detail::Explicit(stream));
  }

  /// Says that the live block containing `pointer` is also used on `stream`, of any device. It will be neither reused
  /// nor released until the work queued there by the time of the free has ended, so the stream must live until the
  /// free. Null succeeds; any other pointer outside a live block gives cudaErrorInvalidValue.
  CACHING_ALLOCATOR_STREAM_ABI cudaError_t RecordStream(const void* pointer, cudaStream_t stream) noexcept {
    if (pointer == nullptr) return cudaSuccess;
    const cudaStream_t handle = detail::Explicit(stream);
    return Run([this, pointer, handle] {
      detail::Block* block = pool_->Index().FindLive(pointer);
      return block != nullptr ? pool_->GetUsher().RecordStream(*block, handle) : cudaErrorInvalidValue;
    });
  }

  /// Promises that `stream` stays alive, and is not captured, until DetachStream. Its frees then record no event until
  /// another stream needs the blocks. Calls nest. A default stream gives cudaErrorInvalidValue, since its handle names
  /// many streams; a capturing one gives cudaErrorStreamCaptureUnsupported.
  cudaError_t AttachStream(cudaStream_t stream) noexcept {
    if (stream == nullptr || problem_ != nullptr) return cudaErrorInvalidValue;
    return Run([this, stream] {
      pool_->GetJanitor().SweepWhereDue(nullptr);
      return pool_->GetStreams().Attach(stream);
    });
  }

  /// Ends the promise, without waiting. The stream may then be destroyed, even with blocks still live, and even if
  /// this call fails. So a plain free of such a block never looks at the stream, and releases the block instead of
  /// caching it; if a capture has used the block, say so with RecordStream or FreeAsync during that capture.
  /// A block that was given this stream during a capture still needs it at its free.
  /// cudaErrorInvalidValue if the stream is not attached.
  cudaError_t DetachStream(cudaStream_t stream) noexcept {
    return Run([this, stream] { return pool_->GetStreams().Detach(stream); });
  }

  /// Releases the blocks that have been cached longest until at most `keep_bytes` remain on each device.
  /// Across streams that order is approximate: see docs/tuning.md.
  /// Blocks until they are idle and, as cudaFree does, until their device is.
  cudaError_t Trim(std::size_t keep_bytes) noexcept {
    return ForEachArena([this, keep_bytes](detail::Arena& one) { return pool_->GetJanitor().Trim(one, keep_bytes); });
  }

  cudaError_t FreeAllCached() noexcept { return Trim(0); }

  /// Sets the cap, and releases any excess as Trim does.
  cudaError_t SetMaxCachedBytes(std::size_t bytes) noexcept {
    if (fork_guard_.IsInherited()) return cudaErrorInitializationError;
    pool_->GetArenas().SetMaxCachedBytes(bytes);
    return ForEachArena([this](detail::Arena& arena) { return pool_->GetJanitor().EnforceCap(arena); });
  }

  /// Queries events to tell pending bytes from idle ones, but never waits. Takes time in proportion to cached blocks.
  [[nodiscard]] Statistics GetStatistics() const {
    return fork_guard_.IsInherited() ? Statistics{} : detail::Describe(*pool_);
  }

 protected:
  AllocatorBase(Options options, bool pinned)
      : options_(detail::WithEnvironment(std::move(options))),
        problem_(detail::FindProblem(options_, pinned)),
        pool_(std::make_unique<detail::Pool>(
            options_, pinned,
            problem_ == nullptr && !options_.no_cache ? detail::SizeClasses(options_) : detail::SizeClasses())),
        inspector_(options_, pinned, debug) {}

  cudaError_t Allocate(detail::Request&& request, void** pointer) noexcept {
    if (pointer == nullptr) return cudaErrorInvalidValue;
    *pointer = nullptr;
    // Only an idle block can be checked and filled at once.
    if (options_.poison) request.reuse = detail::Reuse::kWhenFinished;
    detail::Block* block = nullptr;
    cudaError_t error = Refusal(request);
    if (error == cudaSuccess) error = Run([&] { return pool_->Allocate(request, block); });
    if (inspector_.IsActive()) Inspect(request, error, block);
    if (error != cudaSuccess) return fork_guard_.IsInherited() ? cudaErrorInitializationError : error;
    *pointer = block->address;
    block->live.store(block->address, std::memory_order_release);
    return cudaSuccess;
  }

  // `stream` is FreeAsync's, or null for a plain free.
  cudaError_t Free(int device, void* pointer, cudaStream_t stream) noexcept {
    if (pointer == nullptr) return cudaSuccess;
    if (fork_guard_.IsInherited()) return cudaErrorInitializationError;
    // Asked before the claim, which would hide the block from other threads' valid calls.
    if (device != INVALID_DEVICE_ORDINAL && pool_->Index().IsLiveOnAnotherDevice(pointer, device)) {
      return cudaErrorInvalidDevice;
    }
    detail::Block* block = pool_->Index().Claim(pointer);
    if (block == nullptr) return cudaErrorInvalidValue;
    if (stream != nullptr) pool_->GetUsher().HandOver(*block, stream);
    if (inspector_.IsActive()) inspector_.Freeing(*block);
    return pool_->Free(*block);
  }

  [[nodiscard]] Usage TotalUsage(int device = INVALID_DEVICE_ORDINAL) const {
    if (fork_guard_.IsInherited()) return {};
    return detail::SumUsage(*pool_, [device](int its) { return device == INVALID_DEVICE_ORDINAL || its == device; });
  }

  [[nodiscard]] GpuCachedBytes BytesByDevice() const {
    GpuCachedBytes bytes;
    if (fork_guard_.IsInherited()) return bytes;
    pool_->GetArenas().ForEach(
        [&](detail::Arena& one) { bytes[one.Device()] = detail::ToTotalBytes(one.TotalUsage()); });
    return bytes;
  }

 private:
  // For the buffers' messages. GetStatistics would query events, and start devices that were reset.
  friend Statistics TallyOf(const AllocatorBase& allocator) {
    return allocator.fork_guard_.IsInherited() ? Statistics{} : detail::Tally(*allocator.pool_);
  }

  [[nodiscard]] cudaError_t Refusal(const detail::Request& request) const {
    if (problem_ != nullptr) return cudaErrorInvalidValue;
    if (request.device < INVALID_DEVICE_ORDINAL) return cudaErrorInvalidDevice;
    return request.bytes > detail::kLargestRequest ? cudaErrorMemoryAllocation : cudaSuccess;
  }

  void Inspect(const detail::Request& request, cudaError_t error, detail::Block* block) const {
    if (fork_guard_.IsInherited()) return;
    if (error != cudaSuccess) return inspector_.Failed(request, error);
    inspector_.Allocated(*block);
  }

  template <typename Operation>
  cudaError_t Run(Operation operation) noexcept {
    if (!fork_guard_.Enter()) return cudaErrorInitializationError;
    try {
      return operation();
    } catch (const std::bad_alloc&) {
      return cudaErrorMemoryAllocation;
    }
  }

  template <typename Operation>
  cudaError_t ForEachArena(Operation operation) noexcept {
    if (fork_guard_.IsInherited()) return cudaErrorInitializationError;
    cudaError_t error = cudaSuccess;
    pool_->GetArenas().ForEach([&](detail::Arena& arena) { error = detail::FirstError(error, operation(arena)); });
    pool_->GetJanitor().ForgetResetDevices();
    return error;
  }

  detail::Inspector inspector_;
};

CACHING_ALLOCATOR_END_NAMESPACE
