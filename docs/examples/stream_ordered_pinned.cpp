// A bounce buffer that only a stream touches. HostAllocateAsync gives it the same block each time, without waiting.
//
//   nvcc -std=c++17 -I FOLDER_HOLDING_caching_allocator stream_ordered_pinned.cpp && ./a.out
#include <cstdio>
#include <stdexcept>
#include <vector>

#include "caching_allocator/caching_allocator.hpp"

namespace {

constexpr std::size_t kChunks = 8;
constexpr std::size_t kChunkBytes = std::size_t{1} << 18U;
constexpr std::size_t kBytes = kChunks * kChunkBytes;

void Check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

bool Run() {
  caching_allocator::Options options;
  options.wait_for_pending = true;        // Another stream would wait for the block instead of pinning more,
  options.max_total_bytes = kChunkBytes;  // and no more than this is ever pinned.
  caching_allocator::CachingHostAllocator host(options);
  caching_allocator::CachingDeviceAllocator device;
  cudaStream_t stream = nullptr;
  Check(cudaStreamCreate(&stream));

  void* source = nullptr;
  void* target = nullptr;
  Check(device.DeviceAllocate(&source, kChunkBytes, stream));
  Check(device.DeviceAllocate(&target, kBytes, stream));
  for (std::size_t chunk = 0; chunk < kChunks; ++chunk) {
    Check(cudaMemsetAsync(source, static_cast<int>(chunk), kChunkBytes, stream));
    void* bounce = nullptr;  // The previous chunk may still be passing through it, so the CPU must keep off.
    Check(host.HostAllocateAsync(&bounce, kChunkBytes, stream));
    Check(cudaMemcpyAsync(bounce, source, kChunkBytes, cudaMemcpyDeviceToHost, stream));
    Check(cudaMemcpyAsync(static_cast<char*>(target) + (chunk * kChunkBytes), bounce, kChunkBytes,
                          cudaMemcpyHostToDevice, stream));
    Check(host.HostFree(bounce));
  }

  std::vector<unsigned char> result(kBytes);
  Check(cudaMemcpyAsync(result.data(), target, kBytes, cudaMemcpyDeviceToHost, stream));
  Check(device.DeviceFree(source));
  Check(device.DeviceFree(target));
  Check(cudaStreamSynchronize(stream));
  Check(cudaStreamDestroy(stream));

  std::size_t wrong = 0;
  for (std::size_t i = 0; i < kBytes; ++i) wrong += result[i] != i / kChunkBytes ? 1 : 0;
  const std::size_t blocks = host.cached_blocks.size();
  std::printf("%zu chunks went through %zu pinned block, with %zu wrong bytes.\n", kChunks, blocks, wrong);
  return blocks == 1 && wrong == 0;
}

}  // namespace

int main() try { return Run() ? 0 : 1; } catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
