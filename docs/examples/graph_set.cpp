// One graph for each batch size. They run one at a time, and so share their temporary memory.
//
//   nvcc -std=c++17 -I FOLDER_HOLDING_caching_allocator graph_set.cpp && ./a.out
#include <cstdint>
#include <cstdio>
#include <map>
#include <stdexcept>
#include <vector>

#include "caching_allocator/caching_allocator.hpp"

namespace {

constexpr std::size_t kItemBytes = std::size_t{1} << 20U;
constexpr std::size_t kLargestBatch = 8;
constexpr std::uint64_t kSet = 1;

void Check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

// The graph fills a temporary with the batch size, and copies that to the result.
cudaGraphExec_t CaptureBatch(caching_allocator::CachingDeviceAllocator& allocator, cudaStream_t stream, int batch,
                             void* result) {
  const std::size_t bytes = static_cast<std::size_t>(batch) * kItemBytes;
  Check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  Check(allocator.JoinGraphSet(stream, kSet));
  void* scratch = nullptr;
  Check(allocator.DeviceAllocate(&scratch, bytes, stream));
  Check(cudaMemsetAsync(scratch, batch, bytes, stream));
  Check(cudaMemcpyAsync(result, scratch, bytes, cudaMemcpyDeviceToDevice, stream));
  Check(allocator.DeviceFree(scratch));

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  Check(cudaStreamEndCapture(stream, &graph));
  Check(cudaGraphInstantiate(&executable, graph, 0));
  Check(cudaGraphDestroy(graph));
  return executable;
}

bool Run() {
  caching_allocator::CachingDeviceAllocator allocator(caching_allocator::HeapOptions());
  cudaStream_t stream = nullptr;
  Check(cudaStreamCreate(&stream));
  void* result = nullptr;  // Allocated before the captures, and kept until the graphs are gone.
  Check(allocator.DeviceAllocate(&result, kLargestBatch * kItemBytes, stream));

  std::map<int, cudaGraphExec_t> graphs;
  for (const int batch : {8, 6, 4}) graphs[batch] = CaptureBatch(allocator, stream, batch, result);
  const std::size_t held = allocator.GetStatistics().devices.begin()->second.held_bytes;
  std::printf("Temporaries of 8, 6 and 4 MiB take %zu MiB together.\n", held / kItemBytes);

  bool is_right = held == kLargestBatch * kItemBytes;
  for (const auto& [batch, graph] : graphs) {
    std::vector<char> received(static_cast<std::size_t>(batch) * kItemBytes);
    Check(cudaGraphLaunch(graph, stream));  // One stream runs them, so they never overlap.
    Check(cudaMemcpyAsync(received.data(), result, received.size(), cudaMemcpyDeviceToHost, stream));
    Check(cudaStreamSynchronize(stream));
    is_right = is_right && received == std::vector<char>(received.size(), static_cast<char>(batch));
    Check(cudaGraphExecDestroy(graph));
  }
  Check(allocator.DeviceFree(result));
  Check(cudaStreamDestroy(stream));
  return is_right;
}

}  // namespace

int main() try { return Run() ? 0 : 1; } catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
