// Device and pinned memory behind one interface, with the rules of CMS's allocator for alpaka.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "../../detail/base/size_classes.hpp"
#include "../../detail/gpu/stream_handle.hpp"
#include "../../device_allocator.hpp"
#include "../../errors.hpp"
#include "../../host_allocator.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

template <typename Allocator>
class AlpakaMemory : public Allocator {
 public:
  using Allocator::TotalUsage;

  // `device` is ignored for pinned memory. Unless `in_queue_order`, no work is using a block when it is handed out.
  AlpakaMemory(const Options& options, int device, bool in_queue_order)
      : Allocator(options), device_(device), in_queue_order_(in_queue_order) {}

  // `stream` is a queue's, and so never the null handle. Throws std::runtime_error.
  void* Allocate(std::size_t bytes, cudaStream_t stream) {
    if (bytes > top_bin_bytes_ && this->ConfigurationError() == nullptr) RefuseSize(bytes);
    void* block = nullptr;
    ThrowAsCmsDoes(TryAllocate(&block, bytes, stream), *this, bytes);
    return block;
  }

  // Destructors call this while an earlier failure unwinds the stack, so it must not throw for that failure too.
  void Free(void* block) noexcept {
    if constexpr (kIsPinned) {
      ClearLastError(this->HostFree(block));
    } else {
      ClearLastError(this->DeviceFree(block));
    }
  }

  // Whether the CPU may write a block as soon as it is handed out.
  [[nodiscard]] bool IsReadyForCpu() const { return kIsPinned && !in_queue_order_; }

 private:
  static constexpr bool kIsPinned = std::is_same_v<Allocator, CachingHostAllocator>;

  cudaError_t TryAllocate(void** block, std::size_t bytes, cudaStream_t stream) {
    if constexpr (kIsPinned) {
      return in_queue_order_ ? this->HostAllocateAsync(block, bytes, stream) : this->HostAllocate(block, bytes, stream);
    } else {
      // The memory would otherwise be of the current context, which need not be the one that alpaka works in.
      return InContextOf(stream, [&] {
        return in_queue_order_ ? this->DeviceAllocate(device_, block, bytes, stream)
                               : this->AllocateFinished(device_, block, bytes, stream);
      });
    }
  }

  [[noreturn]] void RefuseSize(std::size_t bytes) const {
    throw std::runtime_error(Message("cannot allocate " + std::to_string(bytes) + " bytes: the top bin holds " +
                                     std::to_string(top_bin_bytes_) + ". Raise maxBin."));
  }

  const int device_;
  const bool in_queue_order_;
  const std::size_t top_bin_bytes_ = SaturatingPower(this->bin_growth, this->max_bin);
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
