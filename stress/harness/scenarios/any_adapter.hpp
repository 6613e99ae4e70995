// Every adapter and typed owner behind one function, so that a scenario or a test can treat them alike.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "caching_allocator/adapters/pinned.hpp"
#include "caching_allocator/adapters/pmr.hpp"
#include "caching_allocator/adapters/thrust.hpp"
#include "caching_allocator/buffer.hpp"
#if __has_include(<cuda/memory_resource>)
#include "caching_allocator/adapters/cuda_mr.hpp"
#endif

namespace stress::adapted {

using caching_allocator::Memory;

struct Caches {
  explicit Caches(const caching_allocator::Options& options) : device(options), host(options), managed(options) {}

  [[nodiscard]] std::size_t LiveBlocks() const {
    return device.live_blocks.size() + host.live_blocks.size() + managed.live_blocks.size();
  }

  caching_allocator::CachingDeviceAllocator device;
  caching_allocator::CachingHostAllocator host;
  caching_allocator::CachingManagedAllocator managed;
};

/// Memory, and the call that gives it back the way it came.
struct Lease {
  void* data = nullptr;
  std::function<void()> release;
};

struct Order {
  Caches& caches;
  std::size_t bytes;
  std::optional<cudaStream_t> stream;  // Without one, the adapter is made with none.
};

struct Adapter {
  enum class Streams : std::uint8_t {
    kNamed,
    kNamedOrNone,
    kOrderedByCaller,  // The free names the stream again, so a per-thread one must be freed on its own thread.
    kLegacyOnly,
  };

  std::string_view name;
  Memory memory;
  Streams streams;
  bool follows_stream;  // A created stream gets memory of its own context, whichever is current.
  Lease (*obtain)(const Order&);
};

template <typename Made, typename Cache>
std::shared_ptr<Made> MakeFor(const Order& order, Cache& cache) {
  return order.stream ? std::make_shared<Made>(*order.stream, cache) : std::make_shared<Made>(cache);
}

/// For a std::pmr resource, or an allocator of bytes.
template <typename Made, auto kCache>
Lease FromAllocator(const Order& order) {
  const auto made = MakeFor<Made>(order, order.caches.*kCache);
  const auto pointer = made->allocate(order.bytes);
  return {thrust::raw_pointer_cast(pointer),
          [made, pointer, bytes = order.bytes] { made->deallocate(pointer, bytes); }};
}

template <typename Owner>
Lease Holding(void* data, Owner& owner) {
  return {data, [held = std::make_shared<Owner>(std::move(owner))] { *held = Owner(); }};
}

template <typename Buffer, auto kCache>
Lease FromBuffer(const Order& order) {
  Buffer buffer(order.caches.*kCache, order.bytes, order.stream.value());
  return Holding(buffer.Write(order.stream.value()), buffer);
}

inline Lease FromClone(const Order& order) {
  const caching_allocator::SharedBuffer<char> original(order.caches.device, order.bytes, order.stream.value());
  caching_allocator::SharedBuffer<char> clone = original;
  return Holding(clone.Write(order.stream.value()), clone);
}

inline Lease FromDeviceUnique(const Order& order) {
  auto owner = caching_allocator::make_device_unique<char[]>(order.caches.device, order.bytes, order.stream.value());
  return Holding(owner.get(), owner);
}

inline Lease FromHostUnique(const Order& order) {
  auto owner = caching_allocator::make_host_unique<char[]>(order.caches.host, order.bytes, order.stream.value());
  return Holding(owner.get(), owner);
}

#if __has_include(<cuda/memory_resource>)
inline Lease FromCudaMr(const Order& order) {
  caching_allocator::DeviceMemoryResource resource(order.caches.device);
  const cuda::stream_ref stream{order.stream.value()};
  void* const data = resource.allocate(stream, order.bytes);
  return {data, [resource, stream, data, bytes = order.bytes]() mutable { resource.deallocate(stream, data, bytes); }};
}

inline Lease FromCudaMrSync(const Order& order) {
  caching_allocator::DeviceMemoryResource resource(order.caches.device);
  void* const data = resource.allocate_sync(order.bytes);
  return {data, [resource, data, bytes = order.bytes]() mutable { resource.deallocate_sync(data, bytes); }};
}
#endif

inline const std::vector<Adapter>& AllAdapters() {
  namespace ours = caching_allocator;
  constexpr auto kNamed = Adapter::Streams::kNamed;
  constexpr auto kEither = Adapter::Streams::kNamedOrNone;
  static const std::vector<Adapter> kAdapters{
#if __has_include(<cuda/memory_resource>)
      {"cuda::mr", Memory::kDevice, Adapter::Streams::kOrderedByCaller, true, FromCudaMr},
      {"cuda::mr, synchronous", Memory::kDevice, Adapter::Streams::kLegacyOnly, false, FromCudaMrSync},
#endif
      {"DevicePmrResource", Memory::kDevice, kEither, true, FromAllocator<ours::DevicePmrResource, &Caches::device>},
      {"PinnedMemoryResource", Memory::kPinned, kEither, true,
       FromAllocator<ours::PinnedMemoryResource, &Caches::host>},
      {"ManagedMemoryResource", Memory::kManaged, kEither, true,
       FromAllocator<ours::ManagedMemoryResource, &Caches::managed>},
      {"PinnedAllocator", Memory::kPinned, kEither, true, FromAllocator<ours::PinnedAllocator<char>, &Caches::host>},
      {"ThrustAllocator", Memory::kDevice, kEither, false, FromAllocator<ours::ThrustAllocator<char>, &Caches::device>},
      {"ThrustTemporaryAllocator", Memory::kDevice, kEither, false,
       FromAllocator<ours::ThrustTemporaryAllocator, &Caches::device>},
      {"DeviceBuffer", Memory::kDevice, kNamed, false, FromBuffer<ours::DeviceBuffer<char>, &Caches::device>},
      {"PinnedBuffer", Memory::kPinned, kNamed, true, FromBuffer<ours::PinnedBuffer<char>, &Caches::host>},
      {"SharedBuffer", Memory::kDevice, kNamed, false, FromClone},
      {"make_device_unique", Memory::kDevice, kNamed, false, FromDeviceUnique},
      {"make_host_unique", Memory::kPinned, kNamed, true, FromHostUnique}};
  return kAdapters;
}

}  // namespace stress::adapted
