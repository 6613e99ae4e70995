// Three tasks get clones of one result. Two only read it; the third changes it, and only that one pays for a copy.
//
//   nvcc -std=c++17 -I FOLDER_HOLDING_caching_allocator shared_buffer.cpp && ./a.out
#include <algorithm>
#include <array>
#include <cstdio>
#include <future>
#include <stdexcept>
#include <vector>

#include "caching_allocator/buffer.hpp"

namespace {

using Bytes = caching_allocator::SharedBuffer<unsigned char>;
using Streams = std::array<cudaStream_t, 3>;

constexpr std::size_t kSlice = 1024;
constexpr std::size_t kSize = kSlice * std::tuple_size_v<Streams>;

void Check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

std::size_t CountOnes(caching_allocator::CachingHostAllocator& host, const Bytes& bytes, cudaStream_t stream) {
  caching_allocator::PinnedBuffer<unsigned char> copy(host, bytes.size(), stream);
  CopyAsync(copy, bytes, stream);
  const auto values = copy.Read();
  return static_cast<std::size_t>(std::count(values.begin(), values.end(), 1));
}

// Many threads write slices through one handle. If it had clones, Write would throw instead of racing to copy.
void FillInParallel(Bytes& bytes, const Streams& streams) {
  const caching_allocator::ParallelScope scope(bytes);
  std::vector<std::future<void>> loop;
  loop.reserve(streams.size());
  for (std::size_t i = 0; i < streams.size(); ++i) {
    loop.push_back(std::async(std::launch::async, [&bytes, i, stream = streams[i]] {
      Check(cudaMemsetAsync(bytes.Write(stream) + (i * kSlice), 1, kSlice, stream));
    }));
  }
  for (auto& iteration : loop) iteration.get();
}

bool ShareAndCheck(const Streams& streams) {
  caching_allocator::CachingDeviceAllocator device;
  caching_allocator::CachingHostAllocator host;
  Bytes result(device, kSize, streams[0]);
  FillInParallel(result, streams);

  // Each task captures a clone.
  auto first = std::async(std::launch::async, [&, result] { return CountOnes(host, result, streams[0]); });
  auto second = std::async(std::launch::async, [&, result] { return CountOnes(host, result, streams[1]); });
  auto editor = std::async(std::launch::async, [&, result]() mutable {
    Check(cudaMemsetAsync(result.Write(streams[2]), 0, kSlice, streams[2]));
    return CountOnes(host, result, streams[2]);
  });
  result = {};  // The last handle frees the block, after every stream that read it.

  const std::array<std::size_t, 3> ones{first.get(), second.get(), editor.get()};
  std::printf("The readers see %zu and %zu ones, the editor %zu.\n", ones[0], ones[1], ones[2]);
  return ones[0] == kSize && ones[1] == kSize && ones[2] == kSize - kSlice;
}

bool Run() {
  Streams streams{};
  for (cudaStream_t& stream : streams) Check(cudaStreamCreate(&stream));
  const bool right = ShareAndCheck(streams);
  for (const cudaStream_t stream : streams) Check(cudaStreamDestroy(stream));  // After the last handle.
  return right;
}

}  // namespace

int main() try { return Run() ? 0 : 1; } catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
