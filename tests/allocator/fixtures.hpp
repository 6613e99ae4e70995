// One interface over both allocators, so that each behaviour is tested on both.
#pragma once

#include <algorithm>
#include <catch2/generators/catch_generators.hpp>
#include <chrono>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "caching_allocator/caching_allocator.hpp"
#include "caching_allocator/default_allocators.hpp"
#include "stress/runtime/interceptor.hpp"
#include "stress/runtime/work.hpp"
#include "tests/runtime/fixtures.hpp"
#include "tests/support/runtime.hpp"

namespace allocator_test {

using caching_allocator::CachingDeviceAllocator;
using caching_allocator::CachingHostAllocator;
using caching_allocator::Options;
using harness::Gate;
using runtime_test::CurrentDevice;
using runtime_test::OnAnotherThread;
using test::Stream;

inline constexpr std::size_t kKiB = 1024;
inline constexpr std::size_t kMiB = kKiB * kKiB;

enum class Kind { kDevice, kPinned };

#define EACH_KIND GENERATE(allocator_test::Kind::kDevice, allocator_test::Kind::kPinned)

/// Powers of two from 256 B to 1 GiB, with no cap.
inline Options UncappedOptions() {
  Options options = caching_allocator::CmsOptions();
  options.max_cached_fraction = 1;
  return options;
}

/// Declare it before any gate: its destructor waits for gated work.
class Cache {
 public:
  explicit Cache(Kind kind, const Options& options = UncappedOptions())
      : device_(kind == Kind::kDevice ? std::make_unique<CachingDeviceAllocator>(options) : nullptr),
        host_(kind == Kind::kPinned ? std::make_unique<CachingHostAllocator>(options) : nullptr) {}

  Cache(const Cache&) = delete;
  Cache& operator=(const Cache&) = delete;

  // Every test thus ends with a check of the books.
  ~Cache() {
    if (const char* problem = PoolOf(**this)->Validate()) FAIL_CHECK(problem);
  }

  caching_allocator::AllocatorBase& operator*() const {
    if (device_) return *device_;
    return *host_;
  }
  caching_allocator::AllocatorBase* operator->() const { return &**this; }

  cudaError_t TryAllocate(void** pointer, std::size_t bytes, cudaStream_t stream) const {
    return device_ ? device_->DeviceAllocate(pointer, bytes, stream) : host_->HostAllocate(pointer, bytes, stream);
  }
  cudaError_t TryFree(void* pointer) const { return device_ ? device_->DeviceFree(pointer) : host_->HostFree(pointer); }

  void* Allocate(std::size_t bytes, cudaStream_t stream) const {
    void* pointer = nullptr;
    REQUIRE_CUDA(TryAllocate(&pointer, bytes, stream));
    REQUIRE(pointer != nullptr);
    return pointer;
  }
  void Free(void* pointer) const { REQUIRE_CUDA(TryFree(pointer)); }

  /// Allocates and frees. The address tells which block the stream was given.
  void* Cycle(std::size_t bytes, cudaStream_t stream) const {
    void* pointer = Allocate(bytes, stream);
    Free(pointer);
    return pointer;
  }

  /// As Cycle, for memory that is valid in stream order only.
  void* CycleInOrder(std::size_t bytes, cudaStream_t stream) const {
    if (device_) return Cycle(bytes, stream);
    void* pointer = nullptr;
    REQUIRE_CUDA(host_->HostAllocateAsync(&pointer, bytes, stream));
    Free(pointer);
    return pointer;
  }

  /// Whether the stream can get this block, which it does within as many allocations as there are cached blocks.
  bool Offers(const void* block, std::size_t bytes, cudaStream_t stream) const {
    std::vector<void*> taken((*this)->cached_blocks.size());
    for (void*& pointer : taken) pointer = Allocate(bytes, stream);
    for (void* pointer : taken) Free(pointer);
    return std::find(taken.begin(), taken.end(), block) != taken.end();
  }

  [[nodiscard]] caching_allocator::TotalBytes Bytes() const {
    return device_ ? device_->cached_bytes[CachingDeviceAllocator::INVALID_DEVICE_ORDINAL] : host_->CacheStatus();
  }

  /// Of device 0, or of pinned memory.
  [[nodiscard]] caching_allocator::MemoryStatistics Statistics() const {
    return (*this)->GetStatistics().devices[device_ ? 0 : caching_allocator::Statistics::kPinned];
  }

 private:
  std::unique_ptr<CachingDeviceAllocator> device_;
  std::unique_ptr<CachingHostAllocator> host_;
};

/// Counts this thread's CUDA calls by name, and lets a test step in before them.
class Calls : public harness::Interceptor {
 public:
  using Hook = std::function<cudaError_t(const harness::Call&)>;

  explicit Calls(Hook hook = {}) : hook_(std::move(hook)) {}

  static Hook Failing(std::string_view name, cudaError_t error) {
    return [name, error](const harness::Call& call) { return call.name == name ? error : cudaSuccess; };
  }

  /// Runs the action, once, before the first call of this name.
  static Hook Once(std::string_view name, std::function<void()> action) {
    return [name, pending = std::move(action)](const harness::Call& call) mutable {
      if (call.name == name && pending) std::exchange(pending, nullptr)();
      return cudaSuccess;
    };
  }

  cudaError_t Before(const harness::Call& call) override {
    ++counts[std::string(call.name)];
    return hook_ ? hook_(call) : cudaSuccess;
  }

  std::map<std::string, int> counts;

 private:
  Hook hook_;
  harness::ScopedInterceptor scope_{*this};
};

/// Limits what the driver gives, on top of what is allocated already.
class MemoryLimit {
 public:
  explicit MemoryLimit(std::size_t bytes) {
    const harness::Resources held = harness::OutstandingResources();
    harness::LimitMemory(held.device_bytes + bytes, held.pinned_bytes + bytes);
  }
  MemoryLimit(const MemoryLimit&) = delete;
  MemoryLimit& operator=(const MemoryLimit&) = delete;
  ~MemoryLimit() { harness::LimitMemory(caching_allocator::kNoLimit, caching_allocator::kNoLimit); }
};

class OnDevice {
 public:
  explicit OnDevice(int device) { REQUIRE_CUDA(cudaSetDevice(device)); }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() { static_cast<void>(cudaSetDevice(previous_)); }

 private:
  int previous_ = CurrentDevice();
};

/// CUDA drops a graph's references on a thread of its own, and offers no way to wait for that.
inline bool BecomesEmpty(caching_allocator::AllocatorBase& allocator) {
  const auto deadline = std::chrono::steady_clock::now() + runtime_test::kPatience;
  while (allocator.FreeAllCached() == cudaSuccess && std::chrono::steady_clock::now() < deadline) {
    const auto devices = allocator.GetStatistics().devices;
    const auto is_empty = [](const auto& device) { return device.second.reserved_bytes == 0; };
    if (std::all_of(devices.begin(), devices.end(), is_empty)) return true;
    std::this_thread::yield();
  }
  return false;
}

inline std::size_t DriverBlocks() {
  const harness::Resources held = harness::OutstandingResources();
  return held.device_blocks + held.pinned_blocks;
}

}  // namespace allocator_test
