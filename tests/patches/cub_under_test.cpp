// Compiled once for each release of CUB and each level of patching.
#include "tests/patches/cub_under_test.hpp"

#include <cub/util_allocator.cuh>
#include <mutex>

namespace patch_tests {
namespace {

template <typename Mutex>
std::mutex& StandardMutex(Mutex& mutex) {
  if constexpr (std::is_same_v<Mutex, std::mutex>) {
    return mutex;
  } else {
    return mutex.mtx;  // Before 2.2, CUB wrapped it.
  }
}

}  // namespace

bool HasRacePatch() { return PATCH_LEVEL >= 1; }
bool HasFollowUps() { return PATCH_LEVEL >= 2; }

struct Cub::Allocator : cub::CachingDeviceAllocator {
  using CachingDeviceAllocator::CachingDeviceAllocator;
};

Cub::Cub(unsigned bin_growth, unsigned min_bin, unsigned max_bin)
    : allocator_(std::make_unique<Allocator>(bin_growth, min_bin, max_bin)) {}

Cub::~Cub() = default;

cudaError_t Cub::Allocate(int device, void** block, std::size_t bytes, cudaStream_t stream) {
  return allocator_->DeviceAllocate(device, block, bytes, stream);
}

cudaError_t Cub::Free(void* block, int device) { return allocator_->DeviceFree(device, block); }

bool Cub::IsLocked() {
  return OnAnotherThread([&] { return !std::unique_lock(StandardMutex(allocator_->mutex), std::try_to_lock); });
}

std::size_t Cub::CachedBlocks() const { return allocator_->cached_blocks.size(); }
std::size_t Cub::LiveBlocks() const { return allocator_->live_blocks.size(); }

std::size_t Cub::CountedBytes(int device) {
  const auto& bytes = allocator_->cached_bytes[device];
  return bytes.free + bytes.live;
}

}  // namespace patch_tests
