#include "caching_allocator/caching_allocator.hpp"
#include "stress/subjects/subject.hpp"

namespace subjects {
namespace {

/// The calls that both allocators spell alike.
template <typename Product>
class HardenedAllocator : public Allocator {
 public:
  explicit HardenedAllocator(const Config& config)
      : product_(config.bin_growth, config.min_bin, config.max_bin, config.max_cached_bytes) {}

  cudaError_t FreeAllCached() override { return product_.FreeAllCached(); }
  cudaError_t SetMaxCachedBytes(std::size_t bytes) override { return product_.SetMaxCachedBytes(bytes); }
  cudaError_t FreeAsync(void* pointer, cudaStream_t stream) override { return product_.FreeAsync(pointer, stream); }
  cudaError_t RecordStream(void* pointer, cudaStream_t stream) override {
    return product_.RecordStream(pointer, stream);
  }
  cudaError_t AttachStream(cudaStream_t stream) override { return product_.AttachStream(stream); }
  cudaError_t DetachStream(cudaStream_t stream) override { return product_.DetachStream(stream); }
  cudaError_t Trim(std::size_t keep_bytes) override { return product_.Trim(keep_bytes); }

 protected:
  Product& product() { return product_; }

 private:
  Product product_;
};

class HardenedDevice final : public HardenedAllocator<caching_allocator::CachingDeviceAllocator> {
 public:
  using HardenedAllocator::HardenedAllocator;

  cudaError_t Allocate(void** pointer, std::size_t bytes, cudaStream_t stream) override {
    return product().DeviceAllocate(pointer, bytes, stream);
  }
  cudaError_t Free(int device, void* pointer) override { return product().DeviceFree(device, pointer); }

  std::map<int, Usage> Counters() override {
    std::map<int, Usage> counters;
    for (const auto& [device, bytes] : product().CacheStatus()) counters[device] = {bytes.free, bytes.live};
    return counters;
  }
};

class HardenedPinned final : public HardenedAllocator<caching_allocator::CachingHostAllocator> {
 public:
  using HardenedAllocator::HardenedAllocator;

  cudaError_t Allocate(void** pointer, std::size_t bytes, cudaStream_t stream) override {
    return product().HostAllocate(pointer, bytes, stream);
  }
  cudaError_t AllocateAsync(void** pointer, std::size_t bytes, cudaStream_t stream) override {
    return product().HostAllocateAsync(pointer, bytes, stream);
  }
  cudaError_t Free(int /*device*/, void* pointer) override { return product().HostFree(pointer); }

  std::map<int, Usage> Counters() override {
    const auto bytes = product().CacheStatus();
    return {{0, Usage{bytes.free, bytes.live}}};
  }
};

}  // namespace

Subject Hardened() {
  Subject subject;
  subject.name = "hardened";
  subject.summary = "this project's device and pinned allocators";
  subject.has_pinned = true;
  subject.extended = true;
  subject.make = [](Memory memory, const Config& config) -> std::unique_ptr<Allocator> {
    if (memory == Memory::kDevice) return std::make_unique<HardenedDevice>(config);
    return std::make_unique<HardenedPinned>(config);
  };
  return subject;
}

}  // namespace subjects
