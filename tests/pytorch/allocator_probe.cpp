// Calls of PyTorch's allocator that Python does not reach, or only through cuDNN or between GPUs that are not peers.
#include <c10/core/Allocator.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/util/ThreadLocalDebugInfo.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>

namespace {

struct FullProfiler : c10::MemoryReportingInfoBase {
  [[nodiscard]] bool memoryProfilingEnabled() const override { return true; }

  void reportMemoryUsage(void* /*pointer*/, std::int64_t /*change*/, std::size_t /*allocated*/,
                         std::size_t /*reserved*/, c10::Device /*device*/) override {
    ++refusals;
    throw std::bad_alloc();
  }

  int refusals = 0;
};

}  // namespace

extern "C" {

void probe_cache_info(c10::DeviceIndex device, std::size_t* bytes) {
  c10::cuda::CUDACachingAllocator::cacheInfo(device, bytes);
}

cudaError_t probe_copy_without_peer_access(void* to, int to_device, const void* from, int from_device,
                                           std::size_t bytes) {
  return c10::cuda::CUDACachingAllocator::memcpyAsync(to, to_device, from, from_device, bytes, nullptr, false);
}

// Allocates and frees under a profiler that has no memory for its events. Returns how many it refused.
int probe_pair_under_full_profiler(std::size_t bytes) {
  const auto profiler = std::make_shared<FullProfiler>();
  const c10::DebugInfoGuard profiling(c10::DebugInfoKind::PROFILER_STATE, profiler);
  c10::cuda::CUDACachingAllocator::get()->allocate(bytes).clear();
  return profiler->refusals;
}

// Swaps PyTorch's allocator with the one that it had before the last call. The first call only notes the present one.
// Each tensor goes back to its own allocator, so the benchmark can time both in one process.
void probe_swap_allocator() {
  namespace theirs = c10::cuda::CUDACachingAllocator;
  static theirs::CUDAAllocator* other = theirs::get();
  if (other == theirs::get()) return;
  if (!other->initialized()) other->init(c10::cuda::device_count());
  other = theirs::allocator.exchange(other);
  c10::SetAllocator(c10::DeviceType::CUDA, theirs::get());
}
}
