// Alignments above a block's own, which the adapters serve from inside a larger block.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>

#include "../../errors.hpp"
#include "address_map.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE

/// The alignment of every block. Up to this, an alignment costs nothing.
inline constexpr std::size_t kBlockAlignment = 256;
/// An adapter that is asked for more, or for no power of two, throws std::invalid_argument.
inline constexpr std::size_t kLargestAlignment = std::size_t{2} << 20U;

namespace detail {

[[noreturn]] inline void RefuseAlignment(std::size_t alignment) {
  throw std::invalid_argument(Message("cannot align a block to " + std::to_string(alignment) +
                                      " bytes: the adapters serve powers of two up to 2 MiB"));
}

inline void CheckAlignment(std::size_t alignment) {
  if (alignment == 0 || kLargestAlignment % alignment != 0) RefuseAlignment(alignment);
}

inline std::size_t BytesToAlignment(const void* pointer, std::size_t alignment) {
  return -reinterpret_cast<std::uintptr_t>(pointer) & (alignment - 1);
}

// Whether a block of the plain size is worth trying. cudaMalloc aligns to 512 bytes in practice, and large blocks more.
inline bool MayComeAligned(std::size_t bytes, std::size_t alignment) { return alignment <= 512 || alignment <= bytes; }

// The block behind each live pointer that was asked for with more than kBlockAlignment. Adapters are copied freely, and
// may free in another library than they allocated in, so the process has one such map. It is never destroyed.
__attribute__((visibility("default"))) inline AddressMap<void*>& OveralignedBlocks() {
  static auto* const blocks = new AddressMap<void*>;
  return *blocks;
}

// What to give the allocator, to free a pointer that an adapter gave out with this alignment.
inline void* TakeBlockBehind(void* pointer, std::size_t alignment) noexcept {
  return alignment <= kBlockAlignment ? pointer : OveralignedBlocks().Take(pointer).value_or(pointer);
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
