#pragma once

#include <atomic>
#include <cstddef>
#include <deque>
#include <mutex>
#include <new>

#include "context.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Every context that an allocator has met. Dead ones stay, so a pointer to a Context is always valid.
class Contexts {
 public:
  cudaError_t Find(int device, Context*& context) {
    DeviceGuard guard;
    if (const cudaError_t error = guard.Enter(device); error != cudaSuccess) return error;
    if (const cudaError_t error = StartCurrentDevice(); error != cudaSuccess) return error;
    ContextIdFunction read_id = read_id_.load();
    if (read_id == nullptr) {
      if (const cudaError_t error = FindContextIdFunction(read_id); error != cudaSuccess) return error;
      read_id_.store(read_id);
    }
    unsigned long long id = 0;
    if (const cudaError_t error = ReadContextId(read_id, id); error != cudaSuccess) return error;
    context = &FindOrAdd(device, id);
    return cudaSuccess;
  }

  cudaError_t FindCurrent() noexcept {
    int device = kNoDevice;
    const cudaError_t error = cudaGetDevice(&device);
    return error != cudaSuccess ? error : Meet(device);
  }

  // Starts every device, so it is a last resort.
  cudaError_t FindAll() noexcept {
    int count = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    for (int device = 0; device < count && error == cudaSuccess; ++device) error = Meet(device);
    return error;
  }

  // `vouched` is the context of a stream that the caller has named, or null. It cannot have been reset.
  bool VerifyAll(const Context* vouched) {
    bool verified = true;
    ForEach([&](Context& context) { verified = verified && (&context == vouched || Succeeded(context.Verify())); });
    return verified;
  }

  [[nodiscard]] bool HasResetNotice() const { return reset_seen_.load(); }
  // True once after each reset that has been noticed.
  bool TakeResetNotice() { return reset_seen_.load() && reset_seen_.exchange(false); }

  template <typename Visit>
  void ForEach(Visit visit) {
    for (std::size_t index = 0; Context* context = At(index); ++index) visit(*context);
  }

 private:
  cudaError_t Meet(int device) noexcept {
    Context* context = nullptr;
    try {
      return Find(device, context);
    } catch (const std::bad_alloc&) {
      return cudaErrorMemoryAllocation;
    }
  }

  Context& FindOrAdd(int device, unsigned long long id) {
    const std::scoped_lock lock(mutex_);
    for (Context& context : all_) {
      if (context.Device() != device) continue;
      context.Observe(id);
      if (!context.IsDead()) return context;
    }
    return all_.emplace_back(device, id, read_id_.load(), reset_seen_);
  }

  Context* At(std::size_t index) {
    const std::scoped_lock lock(mutex_);
    return index < all_.size() ? &all_[index] : nullptr;
  }

  std::atomic<ContextIdFunction> read_id_{nullptr};
  std::atomic<bool> reset_seen_{false};
  std::mutex mutex_;
  std::deque<Context> all_;  // Guarded by mutex_.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
