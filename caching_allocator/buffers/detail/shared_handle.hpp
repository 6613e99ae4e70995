// Copy on write: a SharedBuffer without its element type.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <utility>

#include "storage.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail::buffers {

class SharedHandle {
 public:
  SharedHandle() = default;

  // On a throw the storage is still the caller's.
  explicit SharedHandle(std::unique_ptr<DeviceStorage>& storage) {
    if (storage) storage->GetHistory().Open(storage->Home(), Access::kWrite);
    storage_ = SharedStorage(storage.release());
  }

  // A parallel loop belongs to one handle, and is neither copied nor moved with the block.
  SharedHandle(const SharedHandle& other) : storage_(other.Share()) {}
  SharedHandle(SharedHandle&& other) noexcept : storage_(std::move(other.storage_)) {}
  SharedHandle& operator=(const SharedHandle& other) {
    if (this != &other) storage_ = other.Share();
    return *this;
  }
  SharedHandle& operator=(SharedHandle&& other) noexcept {
    storage_ = std::move(other.storage_);
    return *this;
  }
  ~SharedHandle() = default;

  [[nodiscard]] std::size_t Count() const { return storage_ ? storage_->GetExtent().count : 0; }
  [[nodiscard]] bool IsShared() const { return storage_.IsShared(); }

  [[nodiscard]] const void* Read(cudaStream_t handle) const {
    return Count() != 0 ? Begin(StreamRef::Of(handle), Access::kRead) : nullptr;
  }

  [[nodiscard]] void* Write(cudaStream_t handle) {
    if (Count() == 0) return nullptr;
    if (loop_ == Loop::kReadOnly) {
      throw std::logic_error(
          Message("a write in a ParallelScope would copy a SharedBuffer that has clones; "
                  "call Write once before the scope"));
    }
    const StreamRef stream = StreamRef::Of(handle);
    // The old block is let go only once the copy is queued, so its last owner sees that read and follows it.
    if (IsShared()) storage_ = Duplicate(stream);
    return Begin(stream, Access::kWrite);
  }

  // False if a loop has begun already. Clones that vanish later do not make it writable: that would be luck.
  bool BeginLoop() {
    if (loop_ != Loop::kNone) return false;
    const bool shared = IsShared();
    if (!shared && Count() != 0) storage_->GetHistory().CloseAll();
    loop_ = shared ? Loop::kReadOnly : Loop::kWritable;
    return true;
  }

  void EndLoop() noexcept { loop_ = Loop::kNone; }

 private:
  enum class Loop : std::uint8_t { kNone, kReadOnly, kWritable };

  [[nodiscard]] SharedStorage Share() const {
    if (loop_ != Loop::kWritable) return storage_;
    throw std::logic_error(Message("a SharedBuffer cannot be cloned while a ParallelScope may be writing it"));
  }

  [[nodiscard]] void* Begin(const StreamRef& stream, Access access) const {
    if (loop_ == Loop::kWritable) {
      storage_->BeginInParallel(stream, access);
    } else {
      storage_->Begin(stream, access);
    }
    return storage_->Data();
  }

  // A block like ours, in the same context.
  [[nodiscard]] std::unique_ptr<DeviceStorage> AllocateAlike(const StreamRef& stream) const {
    CachingDeviceAllocator& allocator = storage_->GetAllocator();
    ContextHandle context = nullptr;
    Check(PoolOf(allocator)->FindContextOfBlock(storage_->Data(), context), "find a shared buffer's context");
    std::unique_ptr<DeviceStorage> alike;
    const auto allocate = [&] {
      int device = kNoDevice;  // Named, or an attached stream of another device would decide.
      const cudaError_t error = driver::get_context_device(&device);
      if (error != cudaSuccess) return error;
      alike = std::make_unique<DeviceStorage>(allocator, storage_->GetExtent(), stream.handle, device);
      return cudaSuccess;
    };
    Check(context != nullptr ? InContext(context, allocate) : cudaErrorContextIsDestroyed,
          "enter a shared buffer's context");
    return alike;
  }

  [[nodiscard]] SharedStorage Duplicate(const StreamRef& stream) const {
    const Extent& extent = storage_->GetExtent();
    const void* original = Begin(stream, Access::kRead);
    std::unique_ptr<DeviceStorage> copy = AllocateAlike(stream);
    copy->GetHistory().Open(copy->Home(), Access::kWrite);
    copy->Begin(stream, Access::kWrite);
    Check(QueueCopy(copy->Data(), original, extent.Bytes(), stream), "copy a shared buffer");
    return SharedStorage(copy.release());
  }

  SharedStorage storage_;
  Loop loop_ = Loop::kNone;
};

}  // namespace detail::buffers
CACHING_ALLOCATOR_END_NAMESPACE
