// Typed owners round a kernel: upload on one stream, compute on another, and drop each buffer as soon as it is queued.
//
//   nvcc -std=c++17 -I FOLDER_HOLDING_caching_allocator typed_buffers.cu && ./a.out
#include <cstdint>
#include <cstdio>
#include <numeric>
#include <stdexcept>

#include "caching_allocator/buffer.hpp"

namespace {

using caching_allocator::CachingDeviceAllocator;
using caching_allocator::CachingHostAllocator;
using caching_allocator::DeviceBuffer;
using caching_allocator::PinnedBuffer;
using Number = unsigned long long;

constexpr std::size_t kCount = 100'000;

void Check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

__global__ void Sum(const Number* values, std::size_t count, Number* sum) {
  const std::size_t stride = std::size_t{gridDim.x} * blockDim.x;
  for (std::size_t i = (std::size_t{blockIdx.x} * blockDim.x) + threadIdx.x; i < count; i += stride) {
    atomicAdd(sum, values[i]);
  }
}

DeviceBuffer<Number> Upload(CachingDeviceAllocator& device, CachingHostAllocator& host, cudaStream_t stream) {
  PinnedBuffer<Number> staging(host, kCount, stream);
  const auto numbers = staging.Write();
  std::iota(numbers.begin(), numbers.end(), Number{1});
  DeviceBuffer<Number> values(device, kCount, stream);
  CopyAsync(values, staging, stream);
  return values;  // The staging buffer goes, without waiting. Its block is reused once the copy has ended.
}

bool SumAndCheck(cudaStream_t upload, cudaStream_t compute) {
  CachingDeviceAllocator device;
  CachingHostAllocator host;
  const auto sum = caching_allocator::make_device_unique<Number>(device, compute);
  const auto result = caching_allocator::make_host_unique<Number>(host, compute);
  Check(cudaMemsetAsync(sum.get(), 0, sizeof(Number), compute));
  {
    const DeviceBuffer<Number> values = Upload(device, host, upload);
    const Number* input = values.Read(compute);  // `compute` now follows the upload, and holds the block.
    Sum<<<64, 256, 0, compute>>>(input, values.size(), sum.get());
    Check(cudaGetLastError());
  }
  Check(cudaMemcpyAsync(result.get(), sum.get(), sizeof(Number), cudaMemcpyDeviceToHost, compute));
  Check(cudaStreamSynchronize(compute));
  std::printf("1 + ... + %zu = %llu\n", kCount, *result);

  try {
    const DeviceBuffer<Number> too_large(device, SIZE_MAX / 2, compute);
    return false;
  } catch (const std::bad_alloc& error) {
    std::printf("As expected: %s\n", error.what());
  }
  return *result == kCount * (kCount + 1) / 2;
}

bool Run() {
  cudaStream_t upload = nullptr;
  cudaStream_t compute = nullptr;
  Check(cudaStreamCreate(&upload));
  Check(cudaStreamCreate(&compute));
  const bool right = SumAndCheck(upload, compute);
  Check(cudaStreamDestroy(upload));  // After the buffers that used them.
  Check(cudaStreamDestroy(compute));
  return right;
}

}  // namespace

int main() try { return Run() ? 0 : 1; } catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
