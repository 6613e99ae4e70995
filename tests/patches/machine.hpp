// What the tests of the patches share.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <functional>
#include <utility>

#include "stress/runtime/interceptor.hpp"
#include "stress/runtime/runtime.hpp"
#include "tests/patches/cub_under_test.hpp"

namespace patch_tests {

constexpr std::size_t kCachedSize = 256;
constexpr std::size_t kUncachedSize = 5000;

/// Each test gets a fresh simulated machine: unpatched CUB does things that a real driver does not survive.
struct Machine {
  Machine() { harness::StartRuntime({harness::RuntimeKind::kSimulated, 2}); }
};

inline cudaStream_t NewStream() {
  cudaStream_t stream = nullptr;
  REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
  return stream;
}

inline void* Allocate(Cub& cub, cudaStream_t stream, std::size_t bytes = kCachedSize) {
  void* block = nullptr;
  REQUIRE(cub.Allocate(Cub::kCurrentDevice, &block, bytes, stream) == cudaSuccess);
  return block;
}

/// Runs a function before each CUDA call of this thread. An error from it fails the call.
class BeforeEachCall final : harness::Interceptor {
 public:
  using Function = std::function<cudaError_t(const harness::Call&)>;

  explicit BeforeEachCall(Function function) : function_(std::move(function)) {}

 private:
  cudaError_t Before(const harness::Call& call) override { return function_(call); }

  Function function_;
  harness::ScopedInterceptor scope_{*this};
};

}  // namespace patch_tests
