// How the benchmark makes and calls its subjects.
#pragma once

#include <memory>
#include <vector>

#include "stress/common/cuda.hpp"
#include "stress/subjects/measured.hpp"

namespace bench {

using stress::Require;
using subjects::Allocator;
using subjects::Block;
using subjects::Config;
using subjects::Memory;
using subjects::Subject;

/// It counts its blocks, and can be flushed.
inline bool IsCache(const Subject& subject) { return subject.has_bins || subject.has_heap; }

/// By default with CMS's bins and no cap, so that it keeps all that it has ever needed. The streams must outlive it.
inline std::unique_ptr<Allocator> MakeAllocator(const Subject& subject, Memory memory,
                                                const std::vector<cudaStream_t>& streams, const Config& config = {}) {
  std::unique_ptr<Allocator> allocator = subject.make(memory, config);
  if (!subject.attaches) return allocator;
  for (const cudaStream_t stream : streams) Require(allocator->AttachStream(stream), "attaching a stream");
  return allocator;
}

inline Block Allocate(Allocator& allocator, std::size_t bytes, cudaStream_t stream) {
  Block block{nullptr, bytes, stream};
  Require(allocator.Allocate(&block.pointer, bytes, stream), "an allocation");
  return block;
}

/// For workloads in which an allocation that runs out of memory is a finding. Any other error throws.
inline bool RanOutOfMemory(cudaError_t error) {
  if (error != cudaErrorMemoryAllocation) {
    Require(error, "an allocation");
    return false;
  }
  static_cast<void>(cudaGetLastError());
  return true;
}

inline void Free(Allocator& allocator, const Block& block) { Require(allocator.FreeBlock(block), "a free"); }

}  // namespace bench
