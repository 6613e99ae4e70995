// What tests need to run alike on the simulator and on a GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/catch_tostring.hpp>
#include <optional>
#include <string>
#include <utility>

#include "stress/runtime/runtime.hpp"

template <>
struct Catch::StringMaker<cudaError_t> {
  // NOLINTNEXTLINE(readability-identifier-naming): Catch2's name.
  static std::string convert(cudaError_t error) { return cudaGetErrorName(error); }
};

/// Like every Catch2 assertion, for the test's own thread only.
#define REQUIRE_CUDA(...) REQUIRE((__VA_ARGS__) == cudaSuccess)

namespace test {

/// Owns a stream. Any thread may use one: a failure throws and asserts nothing.
class Stream {
 public:
  /// On the current device unless one is given. The current device does not change.
  explicit Stream(std::optional<int> device = std::nullopt, unsigned flags = cudaStreamNonBlocking);
  /// One that is ordered with the legacy stream.
  static Stream Blocking(std::optional<int> device = std::nullopt) { return Stream(device, cudaStreamDefault); }
  Stream(Stream&& other) noexcept : stream_(other.Release()) {}
  Stream& operator=(Stream&& other) noexcept {
    std::swap(stream_, other.stream_);
    return *this;
  }
  ~Stream();

  operator cudaStream_t() const { return stream_; }

  void Synchronize() const;
  /// Does not wait for the stream's work.
  void Destroy();
  /// Gives up the stream without destroying it, as is right once its device has been reset.
  cudaStream_t Release() { return std::exchange(stream_, nullptr); }

 private:
  cudaStream_t stream_ = nullptr;
};

bool IsSimulated();
void SkipUnlessSimulated();
void SkipUnlessDevices(int count);

/// For a test that leaves a GPU unusable: begin it with `if (test::RanInChildProcess()) return;`. On a GPU this runs
/// the current test case in a process of its own and requires it to pass. There, and on the simulator, it is false.
bool RanInChildProcess();

}  // namespace test
