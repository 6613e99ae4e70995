// The memory fraction, and what PyTorch learns when memory runs short.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "../../../allocator_base.hpp"
#include "../../../detail/base/span.hpp"
#include "../../../detail/base/text.hpp"
#include "../../../detail/gpu/driver_api.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail::pytorch {

// It makes no CUDA call.
inline MemoryStatistics TallyOf(const AllocatorBase& allocator, int device) {
  return PoolOf(allocator)->Tally().devices[device];
}

// Every device that it is given is one of PyTorch's.
class Limits {
 public:
  using Listener = c10::cuda::CUDACachingAllocator::OutOfMemoryObserver;

  explicit Limits(AllocatorBase& allocator) : allocator_(allocator) {}

  double Fraction(c10::DeviceIndex device) { return ShareOf(device).fraction; }

  // True if more than that is reserved already. It does not start the device.
  bool SetFraction(c10::DeviceIndex device, double fraction) {
    TORCH_CHECK(fraction >= 0 && fraction <= 1, "caching_allocator: a memory fraction of ", fraction,
                " is not between 0 and 1");
    cudaDeviceProp properties{};
    C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, device));
    const auto bytes = static_cast<std::size_t>(fraction * static_cast<double>(properties.totalGlobalMem));
    SetShare(device, {fraction, fraction < 1 ? bytes : kNoLimit});
    return TallyOf(allocator_, device).reserved_bytes > bytes;
  }

  // The most that one allocation could get. It may be too hopeful, since cached blocks need not fill whole pages.
  std::size_t Room(c10::DeviceIndex device) {
    const MemoryStatistics memory = TallyOf(allocator_, device);
    const std::size_t growth = std::min(Measure(device).free, SaturatingMinus(Limit(device), memory.reserved_bytes));
    return std::max(growth + memory.CachedBytes() + memory.idle_page_bytes, memory.largest_free_range);
  }

  void AddListener(Listener listener) {
    const std::scoped_lock lock(mutex_);
    listeners_.push_back(std::move(listener));
  }

  // For this thread's allocation that has just failed.
  [[noreturn]] void ThrowOutOfMemory(c10::DeviceIndex device, std::size_t bytes) {
    // Programs that shrink their batch and try again look for PyTorch's first words.
    Text text;
    text.Add("CUDA out of memory. Tried to allocate %s on GPU %d with caching_allocator", SizeText(bytes).CString(),
             device);
    PoolOf(allocator_)->ExplainShortage(text);  // Before a listener allocates.
    for (const Listener& listener : CopyListeners()) {
      const Capacity capacity = Measure(device);
      listener(device, bytes, std::min(capacity.total, Limit(device)), capacity.free);
    }
    C10_THROW_ERROR(OutOfMemoryError, text.CString());
  }

 private:
  struct Share {
    double fraction = 1;
    std::size_t bytes = kNoLimit;
  };

  struct Capacity {
    std::size_t free = 0;
    std::size_t total = 0;
  };

  static Capacity Measure(c10::DeviceIndex device) {
    const c10::cuda::CUDAGuard guard(device);
    Capacity capacity;
    C10_CUDA_CHECK(InRelaxedCaptureMode([&capacity] { return cudaMemGetInfo(&capacity.free, &capacity.total); }));
    return capacity;
  }

  std::size_t Limit(c10::DeviceIndex device) {
    return std::min(ShareOf(device).bytes, PoolOf(allocator_)->GetOptions().max_total_bytes);
  }

  Share ShareOf(c10::DeviceIndex device) {
    const std::scoped_lock lock(mutex_);
    return shares_[device];
  }

  void SetShare(c10::DeviceIndex device, Share share) {
    const std::scoped_lock lock(mutex_);
    Share& kept = shares_[device];
    C10_CUDA_CHECK(PoolOf(allocator_)->SetHardLimit(device, share.bytes));
    kept = share;
  }

  // A listener may be Python's, and wait for the interpreter's lock. So it runs under none of ours.
  std::vector<Listener> CopyListeners() {
    const std::scoped_lock lock(mutex_);
    return listeners_;
  }

  AllocatorBase& allocator_;
  std::mutex mutex_;                          // It comes before the engine's mutex of domains.
  std::map<c10::DeviceIndex, Share> shares_;  // Guarded by mutex_.
  std::vector<Listener> listeners_;           // Guarded by mutex_.
};

}  // namespace detail::pytorch
CACHING_ALLOCATOR_END_NAMESPACE
