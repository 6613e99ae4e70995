// Tensors that torch.multiprocessing sends to other processes. Only a plain allocation has an IPC handle.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <cstddef>
#include <iterator>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "../../../allocator_base.hpp"
#include "../../../errors.hpp"
#include "refusals.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail::pytorch {

namespace theirs = c10::cuda::CUDACachingAllocator;

// The driver's allocations, by address. It is an observer only of an allocator that makes plain ones.
class Segments final : public Observer {
 public:
  static bool AreUsedWith(const Options& options) { return !options.heap || options.segments || options.no_cache; }

  [[nodiscard]] bool WatchesBlocks() const noexcept override { return false; }

  void OnReserve(const DriverEvent& memory) override {
    const std::scoped_lock lock(mutex_);
    bytes_[static_cast<char*>(memory.pointer)] = memory.bytes;
  }

  void OnRelease(const DriverEvent& memory) override {
    const std::scoped_lock lock(mutex_);
    bytes_.erase(static_cast<char*>(memory.pointer));
  }

  // The start and the size of the one that holds this address.
  std::pair<char*, std::size_t> Around(void* pointer) {
    char* const address = static_cast<char*>(pointer);
    const std::scoped_lock lock(mutex_);
    const auto after = bytes_.upper_bound(address);
    TORCH_CHECK(after != bytes_.begin() && address < std::prev(after)->first + std::prev(after)->second,
                "caching_allocator: invalid device pointer: ", pointer);
    return *std::prev(after);
  }

 private:
  std::mutex mutex_;                    // No other lock is taken under it.
  std::map<char*, std::size_t> bytes_;  // Guarded by mutex_.
};

class Sharing {
 public:
  // `replaced` is the allocator that PyTorch had before ours. This makes no CUDA call.
  Sharing(AllocatorBase& allocator, theirs::CUDAAllocator& replaced) : replaced_(replaced) {
    if (!Segments::AreUsedWith(PoolOf(allocator)->GetOptions())) return;
    segments_ = std::make_shared<Segments>();
    Check(allocator.AddObserver(segments_), "list segments");
  }

  std::pair<char*, std::size_t> SegmentAround(void* pointer) {
    if (!segments_) {
      Refuse("sending a tensor to another process from mapped pages", "Set CACHING_ALLOCATOR_OPTIONS=segments=1.");
    }
    return segments_->Around(pointer);
  }

  // The handle is CUDA's alone, which PyTorch's own allocator can open too.
  theirs::ShareableHandle Send(void* pointer) {
    char* const start = SegmentAround(pointer).first;
    cudaIpcMemHandle_t handle{};
    C10_CUDA_CHECK(cudaIpcGetMemHandle(&handle, start));
    return {static_cast<char*>(pointer) - start, std::string(handle.reserved, sizeof handle.reserved)};
  }

  // Received memory is not ours to manage, and PyTorch's allocator knows every format of its senders.
  std::shared_ptr<void> Receive(std::string handle) {
    std::call_once(replaced_is_started_, [this] { replaced_.init(c10::cuda::device_count()); });
    return replaced_.getIpcDevPtr(std::move(handle));
  }

  // PyTorch keeps a sent tensor until its receivers have done with it, and finds that out only when asked.
  // True if that freed any.
  static bool CollectSentTensors() {
    bool has_freed = false;
    auto* const registry = c10::FreeCudaMemoryCallbacksRegistry();
    for (const std::string& name : registry->Keys()) has_freed = registry->Create(name)->Execute() || has_freed;
    return has_freed;
  }

 private:
  theirs::CUDAAllocator& replaced_;
  std::once_flag replaced_is_started_;
  std::shared_ptr<Segments> segments_;  // Null with mapped pages.
};

}  // namespace detail::pytorch
CACHING_ALLOCATOR_END_NAMESPACE
