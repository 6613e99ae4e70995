#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <mutex>

#include "../options.hpp"
#include "arena.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// All the arenas of one allocator. Each is made at its first use.
class Arenas {
 public:
  Arenas(const Options& options, bool pinned, std::size_t bin_count)
      : options_(options), pinned_(pinned), bin_count_(bin_count), max_cached_bytes_(options.max_cached_bytes) {}

  // The device must exist.
  cudaError_t Find(int device, Arena*& arena) {
    const int key = pinned_ ? kNoDevice : device;
    {
      const std::scoped_lock lock(mutex_);
      arena = Existing(key);
    }
    if (arena != nullptr) return cudaSuccess;
    std::size_t share = kNoLimit;
    if (const cudaError_t error = ShareOfMemory(device, share); error != cudaSuccess) return error;
    const std::scoped_lock lock(mutex_);
    arena = Existing(key);
    if (arena != nullptr) return cudaSuccess;
    arena = &all_.emplace_back(key, bin_count_, options_, share);
    arena->SetCap(max_cached_bytes_);
    return cudaSuccess;
  }

  // For CUB's public field, which is read without a lock there too.
  [[nodiscard]] const std::size_t& MaxCachedBytes() const { return max_cached_bytes_; }

  void SetMaxCachedBytes(std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    max_cached_bytes_ = bytes;
    for (Arena& arena : all_) arena.SetCap(bytes);
  }

  template <typename Visit>
  void ForEach(Visit visit) {
    for (std::size_t index = 0; Arena* arena = At(index); ++index) visit(*arena);
  }

 private:
  Arena* Existing(int key) {
    const auto found = std::find_if(all_.begin(), all_.end(), [key](const Arena& one) { return one.Device() == key; });
    return found != all_.end() ? &*found : nullptr;
  }

  Arena* At(std::size_t index) {
    const std::scoped_lock lock(mutex_);
    return index < all_.size() ? &all_[index] : nullptr;
  }

  cudaError_t ShareOfMemory(int device, std::size_t& share) const {
    if (options_.max_cached_fraction >= 1.0) return cudaSuccess;
    DeviceGuard guard;
    if (const cudaError_t error = guard.Enter(device); error != cudaSuccess) return error;
    std::size_t free_bytes = 0;
    std::size_t total_bytes = 0;
    const cudaError_t error = cudaMemGetInfo(&free_bytes, &total_bytes);
    share = static_cast<std::size_t>(options_.max_cached_fraction * static_cast<double>(total_bytes));
    return error;
  }

  const Options& options_;
  const bool pinned_;
  const std::size_t bin_count_;
  std::mutex mutex_;
  std::size_t max_cached_bytes_;  // Guarded by mutex_.
  std::deque<Arena> all_;         // Guarded by mutex_.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
