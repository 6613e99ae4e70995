// Takes back the memory that PyTorch has finished with, when it empties the cache and when memory runs out.
#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

#include "../../../allocator_base.hpp"
#include "../../../detail/base/os.hpp"
#include "../../../detail/gpu/contexts.hpp"
#include "capture_windows.hpp"
#include "graph_pools.hpp"
#include "sharing.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail::pytorch {

class Reclaimer final : public Observer {
 public:
  Reclaimer(AllocatorBase& allocator, GraphPools& pools, CaptureWindows& windows)
      : allocator_(allocator), pools_(pools), windows_(windows) {}

  // PyTorch's own allocator gives memory to cudaFree, which waits for the device. Programs count on that wait for the
  // streams that they did not record, and unmapping a page has none.
  void EmptyCache() {
    windows_.FinishFrees();
    for (const auto& [device, memory] : PoolOf(allocator_)->Tally().devices) {
      const bool has_waited = EndUnusedPools(device);
      if (!has_waited && memory.CachedBytes() + memory.idle_page_bytes != 0) WaitFor(device);
    }
    C10_CUDA_CHECK(allocator_.FreeAllCached());
  }

  [[nodiscard]] bool WatchesBlocks() const noexcept override { return false; }

  bool OnOutOfMemory(const FailureEvent& request) override {
    const bool has_collected = Sharing::CollectSentTensors();
    const bool has_freed = windows_.FinishFrees();  // After the collection, whose frees may be put off too.
    return EndUnusedPools(request.device) || has_collected || has_freed;
  }

 private:
  // True if there were any.
  bool EndUnusedPools(int device) {
    constexpr std::chrono::milliseconds kPatience{100};  // After that, a later call gets the memory.
    std::vector<Anchor> anchors = pools_.TakeUnused(static_cast<c10::DeviceIndex>(device));
    if (anchors.empty()) return false;
    WaitFor(device);
    for (Anchor& anchor : anchors) anchor.Drop();
    const auto has_ended = [](const Anchor& anchor) { return anchor.HasEnded(); };
    PollUntil(After(kPatience), [&] { return std::all_of(anchors.begin(), anchors.end(), has_ended); });
    return true;
  }

  // Unlike cudaDeviceSynchronize, a drain spares captures.
  void WaitFor(int device) {
    Location place;
    C10_CUDA_CHECK(contexts_.Locate(device, place));
    C10_CUDA_CHECK(place.context->DrainOrSynchronize());
  }

  AllocatorBase& allocator_;
  GraphPools& pools_;
  CaptureWindows& windows_;
  Contexts contexts_;
};

}  // namespace detail::pytorch
CACHING_ALLOCATOR_END_NAMESPACE
