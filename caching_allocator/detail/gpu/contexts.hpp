// Which context a call means, and which stream a handle names there.
#pragma once

#include <array>
#include <atomic>
#include <list>
#include <mutex>
#include <new>

#include "context.hpp"
#include "stream_handle.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Where a stream lives.
struct Location {
  Context* context = nullptr;
  ContextKey green = 0;     // Of the green context that the stream is in, if any.
  bool is_current = false;  // Whether a default stream's handle means this location on the calling thread.
};

// Every context that an allocator has met. A pointer to a Context is valid until the allocator's end.
// The methods that find a context may throw std::bad_alloc.
class Contexts {
 public:
  // Where a runtime call for `device` would work: in the current context if it is on that device, or with kNoDevice,
  // and otherwise in the device's primary, which is started.
  cudaError_t Locate(int device, Location& location) {
    ContextHandle handle = nullptr;
    ContextKey key = 0;
    cudaError_t error = ReadCurrentContext(handle, key);
    if (error == cudaSuccess && key != 0) {
      error = Recognise(handle, key, location);
      location.is_current = true;
      if (error != cudaSuccess || device == kNoDevice || device == location.context->Device()) return error;
    }
    if (error == cudaSuccess && device == kNoDevice) error = FindDeviceOfThisThread(device);
    location = {};
    return error != cudaSuccess ? error : FindPrimary(device, location.context);
  }

  // Not for a default stream. It may be capturing.
  cudaError_t Locate(cudaStream_t stream, Location& location) {
    ContextHandle handle = nullptr;
    if (const cudaError_t error = driver::get_stream_context(stream, &handle); error != cudaSuccess) return error;
    return Recognise(handle, location);
  }

  // For when errors have hidden where a stream was.
  [[gnu::cold]] cudaError_t MeetRunningDevices() noexcept try {
    int count = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    for (int device = 0; device < count && error == cudaSuccess; ++device) {
      ContextHandle handle = nullptr;
      Location location;
      error = FindPrimaryHandle(device, handle);
      if (error == cudaSuccess && handle != nullptr) error = Recognise(handle, location);
    }
    return error;
  } catch (const std::bad_alloc&) {
    return cudaErrorMemoryAllocation;
  }

  // Takes no lock. It visits every context but the dead ones that DropDead has dropped.
  template <typename Visit>
  void ForEach(Visit visit) const {
    for (Context* context = first_.load(); context != nullptr; context = context->next_.load()) visit(*context);
  }

  // With kNoDevice, the contexts of every device.
  [[nodiscard]] cudaError_t DrainAll(int device) const {
    cudaError_t error = cudaSuccess;
    ForEach([&](Context& context) {
      if (device == kNoDevice || device == context.Device()) KeepFirstError(error, context.DrainOrSynchronize());
    });
    return error;
  }

  void CheckAll() const {
    ForEach([](Context& context) { (void)context.Check(); });
  }

  // For a context that another allocator has met.
  [[nodiscard]] bool Has(const Context& context) const { return Find(context.key_) != nullptr; }

  [[nodiscard]] bool HasDead() const {
    return FindIf([](const Context& context) { return context.IsKnownDead(); }) != nullptr;
  }

  // True if there was any. A thread that is walking the list finds its way on from a dropped context.
  bool DropDead() {
    const std::scoped_lock lock(mutex_);
    bool dropped = false;
    for (std::atomic<Context*>* link = &first_; Context* context = link->load();) {
      if (context->IsKnownDead()) {
        link->store(context->next_.load());
        dropped = true;
      } else {
        link = &context->next_;
      }
    }
    return dropped;
  }

 private:
  template <typename Predicate>
  [[nodiscard]] Context* FindIf(Predicate predicate) const {
    Context* context = first_.load();
    while (context != nullptr && !predicate(*context)) context = context->next_.load();
    return context;
  }

  [[nodiscard]] Context* Find(ContextKey key) const {
    return FindIf([key](const Context& context) { return context.key_ == key; });
  }

  [[gnu::noinline]] cudaError_t FindPrimary(int device, Context*& context) {
    context =
        FindIf([device](Context& known) { return known.IsPrimary() && known.Device() == device && known.IsAlive(); });
    if (context != nullptr) return cudaSuccess;
    ContextHandle handle = nullptr;
    ContextKey key = 0;
    cudaError_t error = StartDevice(device, handle);
    if (error == cudaSuccess) error = ReadContextKey(handle, key);
    if (error != cudaSuccess || key == 0) return FirstError(error, cudaErrorContextIsDestroyed);
    return Add(device, handle, key, /*primary=*/true, context);
  }

  cudaError_t Recognise(ContextHandle handle, Location& location) {
    ContextKey key = 0;
    const cudaError_t error = ReadContextKey(handle, key);
    if (error != cudaSuccess || key == 0) return FirstError(error, cudaErrorContextIsDestroyed);
    return Recognise(handle, key, location);
  }

  cudaError_t Recognise(ContextHandle handle, ContextKey key, Location& location) {
    location = {Find(key)};
    if (location.context != nullptr) return cudaSuccess;
    return InContext(handle, [&] { return ClassifyCurrent(handle, key, location); });
  }

  [[gnu::noinline]] cudaError_t ClassifyCurrent(ContextHandle handle, ContextKey key, Location& location) {
    int device = kNoDevice;
    if (const cudaError_t error = driver::get_context_device(&device); error != cudaSuccess) return error;
    std::atomic<ContextKey>& known_green = green_keys_[key % green_keys_.size()];
    if (known_green.load() != key) {
      ContextHandle primary = nullptr;
      bool green = false;
      cudaError_t error = FindPrimaryHandle(device, primary);
      if (error == cudaSuccess && handle != primary) error = IsCurrentContextGreen(green);
      if (error != cudaSuccess) return error;
      if (!green) return Add(device, handle, key, handle == primary, location.context);
      known_green.store(key);
    }
    location.green = key;
    return FindPrimary(device, location.context);
  }

  // Unless it is a primary, the context must be current.
  [[gnu::cold]] cudaError_t Add(int device, ContextHandle handle, ContextKey key, bool primary, Context*& context) {
    CheckAll();  // A new context often means that an old one has gone.
    const std::scoped_lock adding(adding_mutex_);
    context = Find(key);
    if (context != nullptr) return cudaSuccess;
    Context& added = all_.emplace_back(device, handle, key);
    if (const cudaError_t error = primary ? cudaSuccess : added.canary_.Create(); error != cudaSuccess) {
      all_.pop_back();
      return error;
    }
    const std::scoped_lock lock(mutex_);
    added.next_.store(first_.load());
    first_.store(context = &added);
    return cudaSuccess;
  }

  std::atomic<Context*> first_{nullptr};  // Written under mutex_.
  // Green contexts met lately, which it is slow to tell from others.
  std::array<std::atomic<ContextKey>, 61> green_keys_{};
  std::mutex mutex_;
  std::mutex
      adding_mutex_;        // Comes before mutex_, which a miss may need and so is not held over a canary's allocation.
  std::list<Context> all_;  // Guarded by adding_mutex_.
};

struct StreamIdentity {
  cudaStream_t handle = nullptr;
  StreamKey key = 0;  // Zero while the stream is capturing, when its id cannot be asked.
  Location location;  // Known from the start for a default stream. For any other it is asked only when needed.

  [[nodiscard]] bool IsCapturing() const { return key == 0; }
};

// A default handle names the stream at `location`. For any other, that is ignored.
inline cudaError_t IdentifyAt(const Location& location, StreamIdentity& stream) {
  if (!IsDefaultStream(stream.handle)) return ReadStreamKey(stream.handle, stream.key);
  stream.location = location;
  if (location.is_current) return ReadStreamKey(stream.handle, stream.key);
  const ContextScope scope(*location.context);
  return scope ? ReadStreamKey(stream.handle, stream.key) : scope.WhyNot();
}

// A default handle names the calling thread's present default stream.
inline cudaError_t Identify(Contexts& contexts, StreamIdentity& stream) {
  Location location;
  const cudaError_t error = IsDefaultStream(stream.handle) ? contexts.Locate(kNoDevice, location) : cudaSuccess;
  return error != cudaSuccess ? error : IdentifyAt(location, stream);
}

inline cudaError_t Locate(Contexts& contexts, StreamIdentity& stream) {
  return stream.location.context != nullptr ? cudaSuccess : contexts.Locate(stream.handle, stream.location);
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
