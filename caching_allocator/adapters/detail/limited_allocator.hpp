// torch.cuda.set_per_process_memory_fraction: a limit on one device's reserved memory that may change at any time.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <initializer_list>
#include <map>
#include <mutex>
#include <utility>

#include "../../buffers/errors.hpp"
#include "../../detail/gpu/stream_handle.hpp"
#include "../../device_allocator.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// An allocator's hard limit is fixed, and the same on every device. So this one is kept from outside, by trimming.
class LimitedAllocator : public CachingDeviceAllocator {
 public:
  using CachingDeviceAllocator::CachingDeviceAllocator;

  void SetFraction(int device, double fraction) {
    const std::size_t limit =
        fraction < 1 ? static_cast<std::size_t>(std::max(fraction, 0.0) * TotalMemory(device)) : kNoLimit;
    const std::scoped_lock lock(mutex_);
    limits_[device] = limit;
    has_limits_ = true;
  }

  cudaError_t AllocateWithinLimit(int device, void** pointer, std::size_t bytes, cudaStream_t stream) {
    const std::size_t limit = LimitOf(device);
    if (limit == kNoLimit) return DeviceAllocate(device, pointer, bytes, stream);
    const std::scoped_lock lock(turn_mutex_);
    if (bytes > limit || Count(device).live_bytes > limit - bytes) return cudaErrorMemoryAllocation;
    const std::size_t before = ShrinkTo(device, limit - bytes);
    if (const cudaError_t error = DeviceAllocate(device, pointer, bytes, stream); error != cudaSuccess) return error;
    // The heap grows by whole pages, and pages that are partly used cannot be trimmed.
    if (ShrinkTo(device, limit) <= std::max(limit, before)) return cudaSuccess;
    SucceededElseClear(DeviceFree(device, std::exchange(*pointer, nullptr)));
    ShrinkTo(device, limit);
    return cudaErrorMemoryAllocation;
  }

  // Sums all devices for INVALID_DEVICE_ORDINAL. Makes no CUDA call.
  [[nodiscard]] MemoryStatistics Count(int device) const {
    MemoryStatistics counted;
    const Statistics tally = Tally(*PoolOf(*this));
    for (const auto& [ordinal, memory] : tally.devices) {
      if (device != INVALID_DEVICE_ORDINAL && device != ordinal) continue;
      counted += memory;
      counted.reserved_bytes += memory.reserved_bytes;
      counted.held_bytes += memory.held_bytes;
      counted.idle_page_bytes += memory.idle_page_bytes;
    }
    return counted;
  }

 private:
  static double TotalMemory(int device) {
    ContextHandle context = nullptr;
    std::size_t free = 0;
    std::size_t total = 0;
    buffers::Check(FindContextHandle(cudaStreamLegacy, device, context), "find the device to limit");
    buffers::Check(InContext(context, [&] { return cudaMemGetInfo(&free, &total); }), "measure the device to limit");
    return static_cast<double>(total);
  }

  std::size_t LimitOf(int device) {
    if (!has_limits_) return kNoLimit;
    const std::scoped_lock lock(mutex_);
    const auto found = limits_.find(device);
    return found != limits_.end() ? found->second : kNoLimit;
  }

  // Gives the reserved bytes that remain, which may be more than `target`.
  std::size_t ShrinkTo(int device, std::size_t target) {
    MemoryStatistics memory = Count(device);
    // Releasing a cached block need not free its page, so the second try keeps nothing.
    for (const bool keeps_some : {true, false}) {
      const std::size_t spare = memory.CachedBytes() + memory.idle_page_bytes;
      if (memory.reserved_bytes <= target || spare + memory.held_bytes == 0) break;
      SucceededElseClear(Trim(keeps_some ? spare - std::min(spare, memory.reserved_bytes - target) : 0));
      memory = Count(device);
    }
    return memory.reserved_bytes;
  }

  std::atomic<bool> has_limits_{false};
  std::mutex mutex_;
  std::map<int, std::size_t> limits_;  // Guarded by mutex_.
  std::mutex turn_mutex_;              // Limited allocations take turns, so that no two count on the same room.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
