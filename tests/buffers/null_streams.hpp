// Compiled both with and without per-thread default streams, and without inlining, so that the linker merges whatever
// the two builds give the same name.
#pragma once

#include <vector>

#include "tests/buffers/fixtures.hpp"

namespace buffer_test {

std::vector<cudaStream_t> NullStreamsOfLegacyBuild(Bench& bench);

/// Gives every function the null stream, and returns each stream that reaches CUDA.
static std::vector<cudaStream_t> NullStreamsSeen(Bench& bench) {
  std::vector<cudaStream_t> seen;
  const Calls calls([&seen](const harness::Call& call) {
    if (call.name == "cudaMemcpyAsync" || call.name == "cuStreamGetId") seen.push_back(call.stream);
    return cudaSuccess;
  });
  Pinned pinned(bench.host, kWords, nullptr);
  Device buffer(bench.device, kWords, nullptr);
  Shared shared(bench.device, kWords, nullptr);
  CopyAsync(buffer, pinned, nullptr);
  CopyAsync(shared, 0, buffer, 0, 1, nullptr);
  static_cast<void>(buffer.Read(nullptr));
  static_cast<void>(buffer.Write(nullptr));
  static_cast<void>(pinned.Read(nullptr));
  static_cast<void>(pinned.Write(nullptr));
  static_cast<void>(shared.Read(nullptr));
  static_cast<void>(shared.Write(nullptr));
  const auto one = caching_allocator::make_device_unique<Word>(bench.device, nullptr);
  const auto many = caching_allocator::make_host_unique<Word[]>(bench.host, 2, nullptr);
  return seen;
}

}  // namespace buffer_test
