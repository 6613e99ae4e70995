// Calls the hooks as PyTorch does, on the simulator. pytorch_test.py runs PyTorch itself.
#include <algorithm>
#include <cstddef>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "caching_allocator/adapters/pytorch/hooks.h"
#include "stress/runtime/contexts.hpp"
#include "stress/runtime/interceptor.hpp"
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

// Null if it reports that memory has run out.
void* TryTensor(std::size_t bytes, int device) try {
  return caching_allocator_torch_allocate(bytes, device, nullptr);
} catch (const std::runtime_error& error) {
  if (std::string_view(error.what()).find("CUDA out of memory") == 0) return nullptr;
  throw;
}

bool Fits(std::size_t bytes, int device) {
  void* const tensor = TryTensor(bytes, device);
  caching_allocator_torch_free(tensor, bytes, device, nullptr);
  return tensor != nullptr;
}

// Freed blocks look busy meanwhile, or the heap would make room by itself.
struct PeakMeter : harness::Interceptor {
  cudaError_t Before(const harness::Call& call) override {
    return call.name.find("EventQuery") != std::string_view::npos ? cudaErrorNotReady : cudaSuccess;
  }
  void After(const harness::Call& /*call*/, cudaError_t /*result*/) override {
    bytes = std::max(bytes, harness::OutstandingResources().device_bytes);
  }
  std::size_t bytes = 0;
};

struct ReleaseCounter : harness::Interceptor {
  void After(const harness::Call& call, cudaError_t /*result*/) override { count += call.name == "cuMemUnmap" ? 1 : 0; }
  int count = 0;
};

void UseDevice(int device) { Require(cudaSetDevice(device) == cudaSuccess, "a device is selected"); }

void StopDevice(int device) {
  UseDevice(device);
  Require(cudaDeviceReset() == cudaSuccess, "a device is reset");
}

// PyTorch names every device's default stream by the null handle, and does not make that stream's device current.
void CheckDefaultStreamOfAnotherDevice(bool starts_late) {
  constexpr int kReader = 2;
  constexpr int kUnused = 3;
  StopDevice(kUnused);
  if (starts_late) StopDevice(kReader);
  UseDevice(1);
  void* const tensor = caching_allocator_torch_allocate(kTensorBytes, 1, nullptr);
  caching_allocator_torch_record_stream(tensor, nullptr);
  UseDevice(kReader);
  harness::Gate gate(cudaStreamLegacy);
  UseDevice(1);
  caching_allocator_torch_free(tensor, kTensorBytes, 1, nullptr);
  Require(CycleTensor() != tensor, "a tensor's memory waits for the default stream of another device");
  Require(!harness::IsDeviceStarted(kUnused), "no device is started for that");
  gate.Open();
  caching_allocator_torch_empty_cache();
  UseDevice(0);
}

void CheckMemoryFraction() {
  constexpr std::size_t kMiB = 1 << 20;
  constexpr std::size_t kLimit = 255 * kMiB;  // Not a whole number of pages.
  std::size_t free = 0;
  std::size_t total = 0;
  Require(cudaMemGetInfo(&free, &total) == cudaSuccess, "the device is measured");
  caching_allocator_torch_set_memory_fraction(static_cast<double>(kLimit) / static_cast<double>(total), 1);
  {
    PeakMeter peak;
    const harness::ScopedInterceptor watching(peak);
    Require(!Fits(kLimit + 1, 1), "a tensor above the fraction is refused");
    std::vector<void*> small(400);
    for (void*& tensor : small) tensor = caching_allocator_torch_allocate(kMiB / 2, 1, nullptr);
    Require(!Fits(200 * kMiB, 1), "live tensors count towards the fraction");
    for (void* tensor : small) caching_allocator_torch_free(tensor, kMiB / 2, 1, nullptr);
    Require(Fits(200 * kMiB, 1), "cached memory makes way");
    Require(peak.bytes <= kLimit, "it makes way before more is taken from the driver");
  }
  {
    ReleaseCounter releases;
    const harness::ScopedInterceptor watching(releases);
    Require(Fits(200 * kMiB, 1) && releases.count == 0, "a cached tensor is reused as it is, however large");
  }
  Require(!Fits(kLimit, 1) && harness::OutstandingResources().device_bytes <= kLimit, "whole pages count");
  Require(Fits(2 * kLimit, 0), "another device has no limit");
  caching_allocator_torch_set_memory_fraction(1, 1);
  Require(Fits(2 * kLimit, 1), "a fraction of 1 lifts the limit");
  caching_allocator_torch_set_memory_fraction(static_cast<double>(kLimit) / static_cast<double>(total), 1);
  Require(!Fits(2 * kLimit, 1), "a new limit also covers what is cached");
  caching_allocator_torch_empty_cache();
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
  for (const bool starts_late : {false, true}) CheckDefaultStreamOfAnotherDevice(starts_late);
  CheckMemoryFraction();
  harness::LimitMemory(0, 0);
  Require(!Fits(kTensorBytes, 1), "running out of memory throws");
} catch (const std::exception& error) {
  Require(false, error.what());
}
