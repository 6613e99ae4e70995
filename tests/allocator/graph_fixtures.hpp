// What the tests of graphs share.
#pragma once

#include "tests/allocator/heap_fixtures.hpp"

namespace allocator_test {

using runtime_test::Capture;

#define BINS_AND_HEAP GENERATE(allocator_test::UncappedOptions(), caching_allocator::HeapOptions())

/// Makes one stream wait for another's present work. In a capture, that forks or joins a branch.
inline void Follow(cudaStream_t stream, cudaStream_t leader) {
  REQUIRE_CUDA(cudaStreamWaitEvent(stream, runtime_test::RecordedOn(leader), 0));
}

/// Allocates a block, gives the stream work on it, and frees it.
inline void* UseTemporary(const Cache& cache, std::size_t bytes, cudaStream_t stream) {
  void* block = cache.Allocate(bytes, stream);
  REQUIRE_CUDA(harness::Stamp(stream, block, 8, 1));
  cache.Free(block);
  return block;
}

/// Ends the capture, and leaves only an executable of its graph.
inline runtime_test::Executable Instantiate(Capture& capture) {
  REQUIRE_CUDA(capture.End());
  runtime_test::Executable executable;
  REQUIRE_CUDA(cudaGraphInstantiate(executable.Out(), capture.graph, 0));
  REQUIRE_CUDA(cudaGraphDestroy(capture.graph.Release()));
  return executable;
}

inline void Discard(Capture& capture) {
  REQUIRE_CUDA(capture.End());
  REQUIRE_CUDA(cudaGraphDestroy(capture.graph.Release()));
}

/// CUDA reports a graph's end on a thread of its own.
template <typename Condition>
bool Eventually(Condition holds) {
  const auto deadline = std::chrono::steady_clock::now() + runtime_test::kPatience;
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

inline bool GraphsLetGo(const Cache& cache) {
  return Eventually([&cache] { return cache.Statistics().held_bytes == 0; });
}

}  // namespace allocator_test
