// The only header through which a program reaches the engine's code.
#pragma once

#include <memory>

#include "../base/abstract_pool.hpp"
#include "../debug/environment.hpp"
#include "pool.hpp"
#include "pool_events.hpp"
#include "pool_peers.hpp"
#include "pool_reports.hpp"
#include "pool_settings.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

template <typename>
std::shared_ptr<AbstractPool> MakePool(const Options& options, Memory memory, bool* debug) {
  const Options in_force = WithEnvironment(options, MemoryKind(memory), FindProblem);
  const bool replaces_bins = in_force.heap && !options.heap;
  return Pool<>::Make(in_force, MemoryKind(memory, in_force.pinned_flags), debug, replaces_bins);
}

template <typename>
void NoteOverlay() noexcept {
  static_cast<void>(AllPeers());  // Now, before any thread could fork in the middle of it.
  OverlayIsInUse().store(true);
}

#ifdef CACHING_ALLOCATOR_IMPLEMENTATION
template std::shared_ptr<AbstractPool> MakePool<>(const Options&, Memory, bool*);
template void NoteOverlay<>() noexcept;
template LabelScope EnterLabel<>(std::string_view) noexcept;
#endif

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
