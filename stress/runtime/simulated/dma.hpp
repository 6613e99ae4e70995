// Copies and fills as a GPU makes them: the address sanitizer's marks on memory bind only the CPU.
#pragma once

#include <cstddef>
#include <cstring>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace harness {

inline bool IsMarkedBySanitizer([[maybe_unused]] const void* memory, [[maybe_unused]] std::size_t bytes) {
#ifdef __SANITIZE_ADDRESS__
  return __asan_region_is_poisoned(const_cast<void*>(memory), bytes) != nullptr;
#else
  return false;
#endif
}

// The sanitizer checks inside memmove and memset, so marked memory goes byte by byte.
[[gnu::no_sanitize_address]] inline void DmaCopy(void* to, const void* from, std::size_t bytes) {
  if (!IsMarkedBySanitizer(to, bytes) && !IsMarkedBySanitizer(from, bytes)) return (void)std::memmove(to, from, bytes);
  for (std::size_t at = 0; at < bytes; ++at) static_cast<volatile char*>(to)[at] = static_cast<const char*>(from)[at];
}

[[gnu::no_sanitize_address]] inline void DmaFill(void* to, int value, std::size_t bytes) {
  if (!IsMarkedBySanitizer(to, bytes)) return (void)std::memset(to, value, bytes);
  for (std::size_t at = 0; at < bytes; ++at) static_cast<volatile char*>(to)[at] = static_cast<char>(value);
}

}  // namespace harness
