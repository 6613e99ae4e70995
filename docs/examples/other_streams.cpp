// Blocks that are used on a stream other than the one they were allocated for: RecordStream and FreeAsync.
//
//   nvcc -std=c++17 -I FOLDER_HOLDING_caching_allocator other_streams.cpp && ./a.out
#include <algorithm>
#include <cstdio>
#include <stdexcept>
#include <vector>

#include "caching_allocator/caching_allocator.hpp"

namespace {

constexpr std::size_t kCount = std::size_t{1} << 18U;
constexpr std::size_t kBytes = kCount * sizeof(int);

void Check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

bool Run() {
  caching_allocator::CachingDeviceAllocator device;
  caching_allocator::CachingHostAllocator host;
  cudaStream_t compute = nullptr;
  cudaStream_t upload = nullptr;
  cudaEvent_t uploaded = nullptr;
  Check(cudaStreamCreate(&compute));
  Check(cudaStreamCreate(&upload));
  Check(cudaEventCreateWithFlags(&uploaded, cudaEventDisableTiming));

  void* on_device = nullptr;
  void* ones = nullptr;
  Check(device.DeviceAllocate(&on_device, kBytes, upload));
  Check(host.HostAllocate(&ones, kBytes, compute));
  std::fill_n(static_cast<int*>(ones), kCount, 1);

  // The pinned block belongs to `compute`, so the allocator must be told that `upload` reads it.
  Check(cudaMemcpyAsync(on_device, ones, kBytes, cudaMemcpyHostToDevice, upload));
  Check(host.RecordStream(ones, upload));
  Check(host.HostFree(ones));

  // While the copy is in flight, this is a different block.
  void* twos = nullptr;
  Check(host.HostAllocate(&twos, kBytes, compute));
  std::fill_n(static_cast<int*>(twos), kCount, 2);
  Check(host.HostFree(twos));

  // The device block passes to `compute` for good, so it is freed in that stream's order.
  std::vector<int> received(kCount);
  Check(cudaEventRecord(uploaded, upload));
  Check(cudaStreamWaitEvent(compute, uploaded));
  Check(cudaStreamDestroy(upload));
  Check(cudaMemcpyAsync(received.data(), on_device, kBytes, cudaMemcpyDeviceToHost, compute));
  Check(device.FreeAsync(on_device, compute));

  Check(cudaStreamSynchronize(compute));
  Check(cudaEventDestroy(uploaded));
  Check(cudaStreamDestroy(compute));
  const auto count = static_cast<std::size_t>(std::count(received.begin(), received.end(), 1));
  std::printf("The GPU received %zu ones of %zu.\n", count, kCount);
  return count == kCount;
}

}  // namespace

int main() try { return Run() ? 0 : 1; } catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
