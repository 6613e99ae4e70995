#include <type_traits>

#include "caching_allocator/caching_allocator.hpp"
#include "stress/bench/subject.hpp"

namespace bench {
namespace {

template <typename Product>
class Hardened final : public Allocator {
 public:
  Hardened(const Options& options, bool attach) : product_(options), attach_(attach) {}
  ~Hardened() override {
    for (const cudaStream_t stream : attached_) product_.DetachStream(stream);
  }

  cudaError_t Allocate(Block& block) override {
    if constexpr (kPinned) {
      return product_.HostAllocate(&block.pointer, block.bytes, block.stream);
    } else {
      return product_.DeviceAllocate(&block.pointer, block.bytes, block.stream);
    }
  }

  cudaError_t Free(const Block& block) override {
    if constexpr (kPinned) {
      return product_.HostFree(block.pointer);
    } else {
      return product_.DeviceFree(block.pointer);
    }
  }

  cudaError_t FreeOn(const Block& block, cudaStream_t stream) override {
    return product_.FreeAsync(block.pointer, stream);
  }

  cudaError_t Adopt(cudaStream_t stream) override {
    if (!attach_) return cudaSuccess;
    attached_.push_back(stream);
    return product_.AttachStream(stream);
  }

  Footprint Measure() override {
    Footprint footprint;
    for (const auto& [device, memory] : product_.GetStatistics().devices) {
      footprint.requested += memory.requested_bytes;
      footprint.live += memory.live_bytes;
      footprint.held += memory.reserved_bytes;
      footprint.peak += memory.peak_reserved_bytes;
    }
    return footprint;
  }

 private:
  static constexpr bool kPinned = std::is_same_v<Product, caching_allocator::CachingHostAllocator>;

  Product product_;
  const bool attach_;
  std::vector<cudaStream_t> attached_;
};

}  // namespace

std::unique_ptr<Allocator> MakeHardened(Memory memory, const Options& options, bool attach) {
  if (memory == Memory::kPinned) {
    return std::make_unique<Hardened<caching_allocator::CachingHostAllocator>>(options, attach);
  }
  return std::make_unique<Hardened<caching_allocator::CachingDeviceAllocator>>(options, attach);
}

}  // namespace bench
