// Uploads batch after batch through two pinned buffers, and never changes one under its copy.
//
//   nvcc -std=c++17 -I FOLDER_HOLDING_caching_allocator staging.cpp && ./a.out
#include <algorithm>
#include <array>
#include <cstdio>
#include <stdexcept>

#include "caching_allocator/buffer.hpp"

namespace {

using caching_allocator::DeviceBuffer;
using caching_allocator::PinnedBuffer;

constexpr std::size_t kBatches = 16;
constexpr std::size_t kBatchSize = std::size_t{1} << 14U;

void Check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

bool UploadAndCheck(cudaStream_t stream) {
  caching_allocator::CachingDeviceAllocator device;
  caching_allocator::CachingHostAllocator host;
  DeviceBuffer<std::size_t> all(device, kBatches * kBatchSize, stream);
  std::array<PinnedBuffer<std::size_t>, 2> staging{{{host, kBatchSize, stream}, {host, kBatchSize, stream}}};

  int waits = 0;
  for (std::size_t batch = 0; batch < kBatches; ++batch) {
    PinnedBuffer<std::size_t>& buffer = staging[batch % staging.size()];
    if (buffer.WriteWouldBlock()) ++waits;  // A scheduler could run another task instead.
    const auto values = buffer.Write();     // Waits for this buffer's previous copy, and no other.
    std::fill(values.begin(), values.end(), batch);
    CopyAsync(all, batch * kBatchSize, buffer, 0, kBatchSize, stream);
  }

  PinnedBuffer<std::size_t> result(host, all.size(), stream);
  CopyAsync(result, all, stream);
  const auto values = result.Read();  // Waits for the copy.
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < values.size(); ++i) wrong += values[i] != i / kBatchSize ? 1 : 0;
  std::printf("%zu batches, %d waits, %zu wrong values.\n", kBatches, waits, wrong);
  return wrong == 0;
}

bool Run() {
  cudaStream_t stream = nullptr;
  Check(cudaStreamCreate(&stream));
  const bool right = UploadAndCheck(stream);
  Check(cudaStreamDestroy(stream));  // After the buffers that used it.
  return right;
}

}  // namespace

int main() try { return Run() ? 0 : 1; } catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
