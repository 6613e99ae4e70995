#pragma once

#include <algorithm>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdint>
#include <optional>

#include "caching_allocator/buffer.hpp"
#include "tests/allocator/fixtures.hpp"

namespace buffer_test {

using allocator_test::Calls;
using allocator_test::UncappedOptions;
using caching_allocator::CachingDeviceAllocator;
using caching_allocator::CachingHostAllocator;
using caching_allocator::CopyAsync;
using caching_allocator::ParallelScope;
using Catch::Matchers::ContainsSubstring;
using harness::Gate;
using runtime_test::OnAnotherThread;
using test::Stream;

using Word = std::uint64_t;
using Device = caching_allocator::DeviceBuffer<Word>;
using Pinned = caching_allocator::PinnedBuffer<Word>;
using Shared = caching_allocator::SharedBuffer<Word>;

inline constexpr std::size_t kWords = 128;
inline constexpr std::size_t kBytes = kWords * sizeof(Word);

inline void Fill(Pinned& buffer, Word value) {
  const auto words = buffer.Write();
  std::fill(words.begin(), words.end(), value);
}

inline bool Holds(const Pinned& buffer, Word value) {
  const auto words = buffer.Read();
  return !buffer.empty() && std::all_of(words.begin(), words.end(), [value](Word word) { return word == value; });
}

template <typename Buffer>
void Stamp(Buffer& buffer, Word value, cudaStream_t stream) {
  REQUIRE_CUDA(harness::Stamp(stream, buffer.Write(stream), buffer.size_bytes(), value));
}

inline bool IsBusy(cudaStream_t stream) { return cudaStreamQuery(stream) == cudaErrorNotReady; }

/// The code of the CudaError that `body` throws, or cudaSuccess.
template <typename Body>
cudaError_t ErrorOf(Body body) {
  try {
    body();
  } catch (const caching_allocator::CudaError& error) {
    return error.code();
  }
  return cudaSuccess;
}

/// Opens the gate when this thread first waits for an event, so that code which fails to wait finds it closed.
inline Calls::Hook OpenAtWait(Gate& gate) {
  return Calls::Once("cudaEventSynchronize", [&gate] { gate.Open(); });
}

struct Bench {
  Pinned NewPinned(Word value) {
    Pinned buffer(host, kWords, first);
    Fill(buffer, value);
    return buffer;
  }

  template <typename Buffer>
  Buffer NewFilled(Word value) {
    Buffer buffer(device, kWords, first);
    Stamp(buffer, value, first);
    return buffer;
  }

  template <typename Buffer>
  bool DeviceHolds(const Buffer& buffer, Word value) {
    Pinned copy = NewPinned(~value);
    CopyAsync(copy, buffer, first);
    return Holds(copy, value);
  }

  Stream first;
  Stream second;
  Stream third;
  CachingDeviceAllocator device{UncappedOptions()};
  CachingHostAllocator host{UncappedOptions()};
};

}  // namespace buffer_test
