// Tells the address sanitizer about cached pinned blocks, if the program happens to be linked with it.
#pragma once

#include <cstddef>

#include "../../version.hpp"

// NOLINTBEGIN(bugprone-reserved-identifier): the sanitizer's names.
extern "C" __attribute__((weak)) void __asan_poison_memory_region(const volatile void* address, std::size_t bytes);
extern "C" __attribute__((weak)) void __asan_unpoison_memory_region(const volatile void* address, std::size_t bytes);
// NOLINTEND(bugprone-reserved-identifier)

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

inline void ForbidHostAccess(const void* address, std::size_t bytes) {
  if (&__asan_poison_memory_region != nullptr) __asan_poison_memory_region(address, bytes);
}

inline void AllowHostAccess(const void* address, std::size_t bytes) {
  if (&__asan_unpoison_memory_region != nullptr) __asan_unpoison_memory_region(address, bytes);
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
