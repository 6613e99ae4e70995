// Fills blocks with known bytes, so that reads of stale data stand out and writes after a free can be found.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <mutex>
#include <new>
#include <optional>
#include <utility>
#include <vector>

#include "../../options.hpp"
#include "../base/sanitizer.hpp"
#include "../cache/uses.hpp"
#include "../gpu/fill.hpp"
#include "../upstream/placement.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Where a freed block was first found changed.
using Damage = std::optional<std::size_t>;

inline Damage FindDamage(const unsigned char* bytes, std::size_t count) {
  const unsigned char* found =
      std::find_if(bytes, bytes + count, [](unsigned char byte) { return byte != kFreedByte; });
  return found != bytes + count ? Damage(static_cast<std::size_t>(found - bytes)) : std::nullopt;
}

inline cudaError_t FindDeviceDamage(Span span, cudaStream_t stream, Damage& damage) noexcept try {
  constexpr std::size_t kChunk = std::size_t{1} << 20U;
  std::vector<unsigned char> copy(std::min(span.bytes, kChunk));
  for (std::size_t offset = 0; offset < span.bytes && !damage; offset += kChunk) {
    const std::size_t count = std::min(span.bytes - offset, kChunk);
    const char* source = static_cast<const char*>(span.Pointer()) + offset;
    if (const cudaError_t error = CopyToHostAndWait(copy.data(), source, count, stream); error != cudaSuccess) {
      return error;
    }
    if (const Damage found = FindDamage(copy.data(), count)) damage = offset + *found;
  }
  return cudaSuccess;
} catch (const std::bad_alloc&) {
  return cudaErrorMemoryAllocation;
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

// It remembers addresses and not blocks, since the heap splits and merges those.
class Poison {
 public:
  explicit Poison(MemoryKind kind) : kind_(kind) {}

  // Checks and refills a block that no stream is using. The fill has ended on return.
  // A block that a capture reuses is left alone, since another graph of its set may be running.
  Damage FillFresh(const Block& block) noexcept {
    if (block.foreign && block.foreign->graphs.WasKeptForGraph()) return std::nullopt;
    Damage damage;
    if (kind_.IsOnHost()) {
      damage = CheckFilledParts(
          block, [](Span part) { return FindDamage(static_cast<const unsigned char*>(part.Pointer()), part.bytes); });
      std::memset(block.address, kFreshByte, block.bytes);
    } else if (const ContextScope scope(*block.home); scope) {
      SucceededElseClear(RunOnPrivateStream([&](cudaStream_t stream) {
        damage = CheckFilledParts(block, [stream](Span part) {
          Damage found;
          SucceededElseClear(FindDeviceDamage(part, stream, found));
          return found;
        });
        return FillInOrder(block.address, kFreshByte, block.bytes, stream);
      }));
    }
    Forget(block.GetSpan());
    return damage;
  }

  // A block that other streams or a graph may still read is not filled.
  void FillFreed(const Block& block) noexcept {
    if (!block.HasOneStream()) return;
    StreamCache& cache = *block.owner.cache;
    const ContextScope scope(*cache.GetContext());
    if (!scope || !IsMemoryAlive(block, cache.GetContext())) return;
    bool filled = false;
    cache.IfStreamLives(block.owner, [&](StreamKey key) { filled = FillAfterWork(block, kind_, key); });
    if (filled) Remember(block.GetSpan());
  }

  // The fill overtakes any work that the caller has overlooked, so such work shows as a write after free.
  // In a host function the driver refuses the first question, and the block goes unchecked.
  void FillIdle(const Block& block) noexcept {
    if (block.WasInGraph()) return;
    const ContextScope scope(*block.home);
    if (!scope) return;
    const auto fill = [&](cudaStream_t stream) { return FillInOrder(block.address, kFreedByte, block.bytes, stream); };
    if (kind_.IsOnHost()) std::memset(block.address, kFreedByte, block.bytes);
    if (kind_.IsOnHost() || SucceededElseClear(RunOnPrivateStream(fill))) Remember(block.GetSpan());
  }

  void Forget(Span span) noexcept {
    while (TakeFilledPart(span)) {
    }
  }

 private:
  template <typename Check>
  Damage CheckFilledParts(const Block& block, Check check) {
    while (const Span part = TakeFilledPart(block.GetSpan())) {
      if (const Damage found = check(part)) {
        Forget(block.GetSpan());
        return part.start - block.GetSpan().start + *found;
      }
    }
    return std::nullopt;
  }

  // With no host memory for the books, these two leave more unchecked.

  void Remember(Span span) noexcept try {
    const std::scoped_lock lock(mutex_);
    filled_.Add(span);
    if (kind_.IsOnHost()) ForbidHostAccess(span.Pointer(), span.bytes);
  } catch (const std::bad_alloc&) {
    return;
  }

  Span TakeFilledPart(Span span) noexcept {
    const std::scoped_lock lock(mutex_);
    const Span range = filled_.FirstOverlapping(span);
    Span taken = range.Within(span);
    try {
      filled_.Remove(taken);
    } catch (const std::bad_alloc&) {
      filled_.Remove(taken = range);
    }
    if (kind_.IsOnHost()) AllowHostAccess(taken.Pointer(), taken.bytes);
    return range.Within(span);
  }

  const MemoryKind kind_;
  std::mutex mutex_;
  Placement filled_;  // Guarded by mutex_. What was filled at its last free.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
