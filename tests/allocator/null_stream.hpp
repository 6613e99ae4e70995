// Calls with the null stream, compiled once for each of its meanings.
#pragma once

#include <cstddef>

#include "caching_allocator/caching_allocator.hpp"

namespace allocator_test {

/// Through a pointer, so that the call goes to whichever copy of the method the linker has kept.
template <typename Method, typename Allocator, typename... Arguments>
cudaError_t CallAsLinked(Method method, Allocator& allocator, Arguments... arguments) {
  const volatile Method opaque = method;
  return (allocator.*opaque)(arguments...);
}

/// Static, so that each translation unit keeps its own.
static inline bool UseNullStream(caching_allocator::CachingHostAllocator& host) {
  using Host = caching_allocator::CachingHostAllocator;
  constexpr std::size_t kBytes = 256;
  void* first = nullptr;
  void* second = nullptr;
  return CallAsLinked(&Host::HostAllocate, host, &first, kBytes, nullptr) == cudaSuccess &&
         CallAsLinked(&Host::HostAllocateAsync, host, &second, kBytes, nullptr) == cudaSuccess &&
         CallAsLinked(&Host::RecordStream, host, first, nullptr) == cudaSuccess &&
         CallAsLinked(&Host::FreeAsync, host, second, nullptr) == cudaSuccess && host.HostFree(first) == cudaSuccess;
}

// In per_thread_build_test.cpp, where the null stream is the per-thread stream.
cudaError_t AllocateInPerThreadBuild(caching_allocator::CachingDeviceAllocator& allocator, void** pointer,
                                     std::size_t bytes);
bool UseNullStreamInPerThreadBuild(caching_allocator::CachingHostAllocator& host);

}  // namespace allocator_test
