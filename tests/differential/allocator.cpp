// Compiled against the patched CUB and against the overlay, each with and without per-thread default streams.
#include "tests/differential/allocator.hpp"

#include <cub/util_allocator.cuh>

namespace differential {
namespace {

class CubInterface final : public Allocator {
 public:
  CubInterface() = default;
  explicit CubInterface(const Settings& settings)
      : cub_(settings.growth, settings.min_bin, settings.max_bin, settings.cap) {}

  cudaError_t Allocate(std::optional<int> device, void** block, std::size_t bytes, cudaStream_t stream) override {
    return device ? cub_.DeviceAllocate(*device, block, bytes, stream) : cub_.DeviceAllocate(block, bytes, stream);
  }
  cudaError_t Free(std::optional<int> device, void* block) override {
    return device ? cub_.DeviceFree(*device, block) : cub_.DeviceFree(block);
  }
  cudaError_t Flush() override { return cub_.FreeAllCached(); }
  cudaError_t SetCap(std::size_t bytes) override { return cub_.SetMaxCachedBytes(bytes); }

 private:
  CUB_NS_QUALIFIER::CachingDeviceAllocator cub_;
};

}  // namespace

std::unique_ptr<Allocator> DIFFERENTIAL_FACTORY(const Settings& settings) {
  return settings.is_default ? std::make_unique<CubInterface>() : std::make_unique<CubInterface>(settings);
}

}  // namespace differential
