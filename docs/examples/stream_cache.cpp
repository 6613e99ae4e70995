// A framework's process-wide cache of streams, each attached to the process-wide allocators.
// Nothing fixes the order in which static objects are destroyed, and StreamAttachment is safe in any.
//
//   nvcc -std=c++17 -I FOLDER_HOLDING_caching_allocator stream_cache.cpp && ./a.out
#include <cstdio>
#include <deque>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <vector>

#include "caching_allocator/caching_allocator.hpp"

namespace {

void Check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

caching_allocator::CachingDeviceAllocator& DeviceAllocator() {
  static const auto allocator = std::make_unique<caching_allocator::CachingDeviceAllocator>(2U, 8U, 30U);
  return *allocator;
}

using Stream = std::unique_ptr<CUstream_st, decltype(&cudaStreamDestroy)>;

Stream NewStream() {
  cudaStream_t stream = nullptr;
  Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return {stream, cudaStreamDestroy};
}

// The attachment comes last, so that it is destroyed before the stream.
struct AttachedStream {
  Stream stream = NewStream();
  caching_allocator::StreamAttachment attachment{DeviceAllocator(), stream.get()};
};

class StreamCache {
 public:
  cudaStream_t Borrow() {
    const std::scoped_lock lock(mutex_);
    if (idle_.empty()) return all_.emplace_back().stream.get();
    const cudaStream_t stream = idle_.back();
    idle_.pop_back();
    return stream;
  }

  void Return(cudaStream_t stream) {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(stream);
  }

 private:
  std::mutex mutex_;
  std::deque<AttachedStream> all_;  // Guarded by mutex_.
  std::vector<cudaStream_t> idle_;  // Guarded by mutex_.
};

StreamCache streams;  // Made before the allocator, and so destroyed after it.

void ProcessEvent() {
  const cudaStream_t stream = streams.Borrow();
  void* scratch = nullptr;
  Check(DeviceAllocator().DeviceAllocate(&scratch, 4096, stream));
  Check(cudaMemsetAsync(scratch, 0, 4096, stream));
  Check(DeviceAllocator().DeviceFree(scratch));
  Check(cudaStreamSynchronize(stream));
  streams.Return(stream);
}

}  // namespace

int main() try {
  for (int event = 0; event < 100; ++event) ProcessEvent();
  const std::size_t blocks = DeviceAllocator().cached_blocks.size();
  std::printf("100 events used %zu block.\n", blocks);
  return blocks == 1 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
