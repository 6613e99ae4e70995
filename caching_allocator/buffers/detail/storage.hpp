// The block behind a buffer, without its element type.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstddef>
#include <utility>

#include "allocation.hpp"
#include "history.hpp"
#include "stream_ref.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail::buffers {

template <typename Allocator>
class Storage {
 public:
  // `device`, for device memory only, is where to allocate.
  template <typename... Device>
  Storage(Allocator& allocator, const Extent& extent, cudaStream_t stream, Device... device)
      : allocator_(allocator),
        extent_(extent),
        home_(StreamRef::Of(stream, device...)),
        data_(Allocate(allocator, extent, stream, device...)) {}

  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  ~Storage() {
    if (!FreeQuietly(allocator_, data_)) history_.AbandonEvents();
  }

  [[nodiscard]] Allocator& GetAllocator() const { return allocator_; }
  [[nodiscard]] const Extent& GetExtent() const { return extent_; }
  [[nodiscard]] const StreamRef& Home() const { return home_; }
  [[nodiscard]] void* Data() const { return data_; }
  History& GetHistory() { return history_; }

  // Orders an access on `stream` after those that it conflicts with, and keeps the block until it has ended.
  void Begin(const StreamRef& stream, Access access) {
    if (Admit(stream)) history_.Begin(stream, access);
  }

  void BeginInParallel(const StreamRef& stream, Access access) {
    if (Admit(stream)) history_.BeginInParallel(stream, access);
  }

  // For a block that its own stream may be using unannounced, as its previous owner or through a raw pointer.
  void BeginAfterHome(const StreamRef& stream, Access access) {
    if (stream == home_ && home_.IsIdentified() && history_.IsEmpty()) return;
    history_.Open(home_, Access::kWrite);
    Begin(stream, access);
  }

  // For an access that names no stream. A default handle is taken in the block's context, whichever is current.
  void BeginAtHome(Access access) {
    const bool is_per_thread = home_.handle == cudaStreamPerThread;
    if (history_.IsEmpty() && !is_per_thread) return;
    const auto begin = [&] {
      const StreamRef stream = is_per_thread ? StreamRef::Of(home_.handle) : home_;
      // A capturing per-thread stream has no identity, so it is taken to be the block's own.
      const bool is_home = !stream.IsIdentified() || stream == home_ || (!home_.IsIdentified() && history_.IsEmpty());
      is_home ? history_.CatchUp(home_, access) : BeginAfterHome(stream, access);
      return cudaSuccess;
    };
    Check(home_.context != nullptr ? InContext(home_.context, begin) : begin(), "enter a buffer's context");
  }

 private:
  friend class SharedStorage;

  // False if there is nothing to access.
  bool Admit(const StreamRef& stream) {
    if (data_ == nullptr) return false;
    Check(InContextOf(stream.handle, [&stream] { return RefuseCapture(stream.handle); }),
          "follow a buffer's use on this stream");
    if (!(stream == home_)) Check(allocator_.RecordStream(data_, stream.handle), "record a buffer's stream");
    return true;
  }

  Allocator& allocator_;
  const Extent extent_;
  const StreamRef home_;
  History history_;
  std::atomic<std::size_t> owners_{1};
  void* const data_;  // Last, so that nothing can throw once it is allocated.
};

using DeviceStorage = Storage<CachingDeviceAllocator>;
using PinnedStorage = Storage<CachingHostAllocator>;

// A counted reference. A new one is only ever made from one that is held, so the count never rises from zero.
// std::shared_ptr would not do: its use_count() orders nothing.
class SharedStorage {
 public:
  SharedStorage() = default;
  explicit SharedStorage(DeviceStorage* adopted) noexcept : storage_(adopted) {}
  SharedStorage(const SharedStorage& other) noexcept : storage_(other.storage_) {
    if (storage_ != nullptr) storage_->owners_.fetch_add(1, std::memory_order_relaxed);
  }
  SharedStorage(SharedStorage&& other) noexcept : storage_(std::exchange(other.storage_, nullptr)) {}
  SharedStorage& operator=(SharedStorage other) noexcept {
    std::swap(storage_, other.storage_);
    return *this;
  }
  ~SharedStorage() {
    if (storage_ != nullptr && storage_->owners_.fetch_sub(1, std::memory_order_acq_rel) == 1) delete storage_;
  }

  explicit operator bool() const { return storage_ != nullptr; }
  DeviceStorage* operator->() const { return storage_; }

  // After false, all that the other owners queued before they let go is on their streams.
  [[nodiscard]] bool IsShared() const {
    return storage_ != nullptr && storage_->owners_.load(std::memory_order_acquire) > 1;
  }

 private:
  DeviceStorage* storage_ = nullptr;
};

}  // namespace detail::buffers
CACHING_ALLOCATOR_END_NAMESPACE
