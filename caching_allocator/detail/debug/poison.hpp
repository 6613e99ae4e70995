// Fills blocks with known bytes, so that reads of stale data stand out and writes after a free can be found.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <new>
#include <optional>
#include <utility>
#include <vector>

#include "../../options.hpp"
#include "../base/sanitizer.hpp"
#include "../cache/uses.hpp"
#include "../gpu/fill.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Where a freed block was first found changed.
using Damage = std::optional<std::size_t>;

inline Damage FindDamage(const unsigned char* bytes, std::size_t count) {
  const unsigned char* found =
      std::find_if(bytes, bytes + count, [](unsigned char byte) { return byte != kFreedByte; });
  return found != bytes + count ? Damage(static_cast<std::size_t>(found - bytes)) : std::nullopt;
}

inline cudaError_t FindDeviceDamage(const Block& block, cudaStream_t stream, Damage& damage) noexcept try {
  constexpr std::size_t kChunk = std::size_t{1} << 20U;
  std::vector<unsigned char> copy(std::min(block.bytes, kChunk));
  for (std::size_t offset = 0; offset < block.bytes && !damage; offset += kChunk) {
    const std::size_t count = std::min(block.bytes - offset, kChunk);
    const char* source = static_cast<const char*>(block.address) + offset;
    if (const cudaError_t error = CopyToHostAndWait(copy.data(), source, count, stream); error != cudaSuccess) {
      return error;
    }
    if (const Damage found = FindDamage(copy.data(), count)) damage = offset + *found;
  }
  return cudaSuccess;
} catch (const std::bad_alloc&) {
  return cudaErrorMemoryAllocation;
}

// Checks and refills a block that no stream is using. The fill has ended on return.
inline Damage PoisonFresh(Block& block, MemoryKind kind) {
  const bool check = std::exchange(block.poisoned, false);
  Damage damage;
  if (kind.IsOnHost()) {
    AllowHostAccess(block.address, block.bytes);
    if (check) damage = FindDamage(static_cast<const unsigned char*>(block.address), block.bytes);
    std::memset(block.address, kFreshByte, block.bytes);
  } else if (const ContextScope scope(*block.home); scope) {
    SucceededElseClear(RunOnPrivateStream([&](cudaStream_t stream) {
      const cudaError_t error = check ? FindDeviceDamage(block, stream, damage) : cudaSuccess;
      return FirstError(error, FillInOrder(block.address, kFreshByte, block.bytes, stream));
    }));
  }
  return damage;
}

// The CPU fills an idle pinned block itself, so that a write straight after the free is not painted over.
inline bool FillAfterWork(const Block& block, MemoryKind kind, StreamKey key) {
  const cudaStream_t stream = block.owner.stream;
  StreamKey named = 0;
  if (ReadStreamKey(stream, named) != cudaSuccess || named != key) return false;
  if (!kind.IsOnHost() || !IsSurelyIdle(stream)) {
    return SucceededElseClear(FillInOrder(block.address, kFreedByte, block.bytes, stream));
  }
  std::memset(block.address, kFreedByte, block.bytes);
  return true;
}

// A block that other streams or a graph may still read is not filled.
inline void PoisonFreed(Block& block, MemoryKind kind) {
  if (!block.HasOneStream()) return;
  StreamCache& cache = *block.owner.cache;
  const ContextScope scope(*cache.GetContext());
  if (!scope || !IsMemoryAlive(block, cache.GetContext())) return;
  cache.IfStreamLives(block.owner, [&](StreamKey key) { block.poisoned = FillAfterWork(block, kind, key); });
  if (kind.IsOnHost() && block.poisoned) ForbidHostAccess(block.address, block.bytes);
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
