// Calls the hooks as PyTorch does, on the simulator. pytorch_test.py runs PyTorch itself.
#include <cstddef>
#include <stdexcept>
#include <string_view>

#include "caching_allocator/adapters/pytorch/hooks.h"
#include "stress/runtime/runtime.hpp"
#include "stress/runtime/work.hpp"
#include "tests/dropin/require.hpp"

namespace {

using test::Require;

constexpr std::size_t kTensorBytes = 1 << 20;

void* CycleTensor(cudaStream_t also_used_on = nullptr) {
  void* const tensor = caching_allocator_torch_allocate(kTensorBytes, 1, nullptr);
  if (also_used_on != nullptr) caching_allocator_torch_record_stream(tensor, also_used_on);
  caching_allocator_torch_free(tensor, kTensorBytes, 1, nullptr);
  return tensor;
}

bool ReportsOutOfMemory() try {
  harness::LimitMemory(0, 0);
  CycleTensor();
  return false;
} catch (const std::runtime_error& error) {
  return std::string_view(error.what()).find("CUDA out of memory") == 0;
}

}  // namespace

int main() try {
  harness::StartRuntime({harness::RuntimeKind::kSimulated});
  cudaStream_t side = nullptr;
  Require(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking) == cudaSuccess, "a stream is made");
  harness::Gate gate(side);
  const void* const first = CycleTensor();
  Require(CycleTensor(side) == first, "a freed tensor's memory is reused");
  Require(CycleTensor() != first, "a recorded tensor's memory waits for the stream");
  gate.Open();
  caching_allocator_torch_record_stream(&side, side);  // Not ours, and ignored.

  std::size_t live = 1;
  std::size_t cached = 0;
  caching_allocator_torch_usage(1, &live, &cached);
  Require(live == 0 && cached == 2 * kTensorBytes, "both blocks are cached on the device that was named");
  caching_allocator_torch_empty_cache();
  Require(harness::OutstandingResources().device_bytes < kTensorBytes, "emptying the cache releases them");
  Require(ReportsOutOfMemory(), "running out of memory throws");
} catch (const std::exception& error) {
  Require(false, error.what());
}
