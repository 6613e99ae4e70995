// std::unique_ptr to device and pinned memory, spelled as in CMS's software. These track nothing: the block is freed
// in the order of the allocation's stream, and any other stream needs the allocator's RecordStream.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <type_traits>

#include "../default_allocators.hpp"
#include "../detail/gpu/default_stream.hpp"
#include "detail/allocation.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail::buffers {

template <typename Allocator>
class Deleter {
 public:
  Deleter() = default;
  explicit Deleter(Allocator& allocator) noexcept : allocator_(&allocator) {}

  void operator()(const void* data) const noexcept {
    if (allocator_ != nullptr) FreeQuietly(*allocator_, const_cast<void*>(data));
  }

 private:
  Allocator* allocator_ = nullptr;
};

template <typename T>
using IfSingle = std::enable_if_t<!std::is_array_v<T>>;
template <typename T>
using IfUnboundedArray = std::enable_if_t<std::is_array_v<T> && std::extent_v<T> == 0>;

template <typename T, typename Allocator>
std::unique_ptr<T, Deleter<Allocator>> MakeUninitialized(Allocator& allocator, std::size_t count, cudaStream_t stream) {
  using Element = std::remove_extent_t<T>;
  static_assert(std::is_trivially_destructible_v<Element>, "no destructor is run");
  return {static_cast<Element*>(Allocate(allocator, Extent::Of<Element>(count), stream)),
          Deleter<Allocator>(allocator)};
}

template <typename T, typename Allocator>
std::unique_ptr<T, Deleter<Allocator>> MakeTrivial(Allocator& allocator, std::size_t count, cudaStream_t stream) {
  static_assert(std::is_trivially_default_constructible_v<std::remove_extent_t<T>>,
                "no constructor is run: if that is what you want, use the _uninitialized function");
  return MakeUninitialized<T>(allocator, count, stream);
}

}  // namespace detail::buffers

template <typename T>
using device_unique_ptr = std::unique_ptr<T, detail::buffers::Deleter<CachingDeviceAllocator>>;
template <typename T>
using host_unique_ptr = std::unique_ptr<T, detail::buffers::Deleter<CachingHostAllocator>>;

// Each name has the forms <T>([allocator,] stream) and <T[]>([allocator,] count, stream). Without an allocator they use
// the process's default one. None initialises the memory. They throw AllocationError or CudaError.
// The allocator and the stream must outlive the pointer.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type.
#define CACHING_ALLOCATOR_FACTORY(name, Kind, Make)                                                                \
  template <typename T, typename = detail::buffers::IfSingle<T>>                                                   \
  [[nodiscard]] CACHING_ALLOCATOR_STREAM_ABI auto name(Caching##Kind##Allocator& allocator, cudaStream_t stream) { \
    return detail::buffers::Make<T>(allocator, 1, detail::Explicit(stream));                                       \
  }                                                                                                                \
  template <typename T, typename = detail::buffers::IfUnboundedArray<T>>                                           \
  [[nodiscard]] CACHING_ALLOCATOR_STREAM_ABI auto name(Caching##Kind##Allocator& allocator, std::size_t count,     \
                                                       cudaStream_t stream) {                                      \
    return detail::buffers::Make<T>(allocator, count, detail::Explicit(stream));                                   \
  }                                                                                                                \
  template <typename T, typename = detail::buffers::IfSingle<T>>                                                   \
  [[nodiscard]] CACHING_ALLOCATOR_STREAM_ABI auto name(cudaStream_t stream) {                                      \
    return name<T>(Default##Kind##Allocator(), stream);                                                            \
  }                                                                                                                \
  template <typename T, typename = detail::buffers::IfUnboundedArray<T>>                                           \
  [[nodiscard]] CACHING_ALLOCATOR_STREAM_ABI auto name(std::size_t count, cudaStream_t stream) {                   \
    return name<T>(Default##Kind##Allocator(), count, stream);                                                     \
  }
// NOLINTEND(bugprone-macro-parentheses)

CACHING_ALLOCATOR_FACTORY(make_device_unique, Device, MakeTrivial)
CACHING_ALLOCATOR_FACTORY(make_host_unique, Host, MakeTrivial)
// These two accept a type that has a constructor, and do not run it.
CACHING_ALLOCATOR_FACTORY(make_device_unique_uninitialized, Device, MakeUninitialized)
CACHING_ALLOCATOR_FACTORY(make_host_unique_uninitialized, Host, MakeUninitialized)

#undef CACHING_ALLOCATOR_FACTORY

CACHING_ALLOCATOR_END_NAMESPACE
