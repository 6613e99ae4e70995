#include "tests/proof/product.hpp"

#include <optional>

#include "caching_allocator/caching_allocator.hpp"

namespace proof {
namespace {

class EitherAllocator final : public Product {
 public:
  template <typename... Arguments>
  explicit EitherAllocator(Memory memory, const Arguments&... arguments) {
    if (memory == Memory::kDevice) base_ = &device_.emplace(arguments...);
    if (memory == Memory::kPinned) base_ = &host_.emplace(arguments...);
  }

  cudaError_t Allocate(void** pointer, std::size_t bytes, cudaStream_t stream) override {
    return host_ ? host_->HostAllocate(pointer, bytes, stream) : device_->DeviceAllocate(pointer, bytes, stream);
  }
  cudaError_t AllocateAsync(void** pointer, std::size_t bytes, cudaStream_t stream) override {
    return host_ ? host_->HostAllocateAsync(pointer, bytes, stream) : Allocate(pointer, bytes, stream);
  }
  cudaError_t AllocateOn(int device, void** pointer, std::size_t bytes, cudaStream_t stream) override {
    return host_ ? Allocate(pointer, bytes, stream) : device_->DeviceAllocate(device, pointer, bytes, stream);
  }
  cudaError_t Free(int device, void* pointer) override {
    return host_ ? host_->HostFree(pointer) : device_->DeviceFree(device, pointer);
  }

  cudaError_t FreeAsync(void* pointer, cudaStream_t stream) override { return base_->FreeAsync(pointer, stream); }
  cudaError_t RecordStream(void* pointer, cudaStream_t stream) override { return base_->RecordStream(pointer, stream); }
  cudaError_t AttachStream(cudaStream_t stream) override { return base_->AttachStream(stream); }
  cudaError_t DetachStream(cudaStream_t stream) override { return base_->DetachStream(stream); }
  cudaError_t Trim(std::size_t keep_bytes) override { return base_->Trim(keep_bytes); }
  cudaError_t FreeAllCached() override { return base_->FreeAllCached(); }
  cudaError_t SetMaxCachedBytes(std::size_t bytes) override { return base_->SetMaxCachedBytes(bytes); }
  caching_allocator::Statistics GetStatistics() override { return base_->GetStatistics(); }

  std::map<int, subjects::Usage> Counters() override {
    const auto status = host_ ? caching_allocator::GpuCachedBytes{{0, host_->CacheStatus()}} : device_->CacheStatus();
    std::map<int, subjects::Usage> counters;
    for (const auto& [cache, total] : status) counters[cache] = {total.free, total.live};
    return counters;
  }

 private:
  std::optional<caching_allocator::CachingDeviceAllocator> device_;
  std::optional<caching_allocator::CachingHostAllocator> host_;
  caching_allocator::AllocatorBase* base_ = nullptr;
};

}  // namespace

std::unique_ptr<Product> MakeProduct(Memory memory, const Options& options) {
  return std::make_unique<EitherAllocator>(memory, options);
}

std::unique_ptr<Product> MakeProduct(Memory memory, const subjects::Config& config) {
  return std::make_unique<EitherAllocator>(memory, config.bin_growth, config.min_bin, config.max_bin,
                                           config.max_cached_bytes);
}

}  // namespace proof
