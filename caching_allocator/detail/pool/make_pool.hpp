// The only header through which a program reaches the engine's code.
#pragma once

#include <memory>

#include "../base/abstract_pool.hpp"
#include "../debug/environment.hpp"
#include "pool.hpp"

#ifdef CACHING_ALLOCATOR_IMPLEMENTATION
#define CACHING_ALLOCATOR_INLINE
#else
#define CACHING_ALLOCATOR_INLINE inline
#endif

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// NOLINTBEGIN(misc-definitions-in-headers): they are inline wherever this is a header.
CACHING_ALLOCATOR_INLINE std::shared_ptr<AbstractPool> MakePool(const Options& options, Memory memory,
                                                                const bool* debug) {
  const Options in_force = WithEnvironment(options, MemoryKind(memory), FindProblem);
  const bool replaces_bins = in_force.heap && !options.heap;
  return Pool::Make(in_force, MemoryKind(memory, in_force.pinned_flags), debug, replaces_bins);
}

CACHING_ALLOCATOR_INLINE bool NoteOverlay() noexcept {
  static_cast<void>(AllPeers());  // Now, before any thread could fork in the middle of it.
  return OverlayIsInUse().exchange(true);
}
// NOLINTEND(misc-definitions-in-headers)

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
