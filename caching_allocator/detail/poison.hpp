// Fills blocks with known bytes, so that reads of stale data stand out and writes after a free can be found.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <new>
#include <optional>
#include <utility>
#include <vector>

#include "../options.hpp"
#include "free_list.hpp"
#include "sanitizer.hpp"
#include "stream_identity.hpp"
#include "uses.hpp"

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
    const cudaError_t error = cudaMemcpyAsync(copy.data(), source, count, cudaMemcpyDeviceToHost, stream);
    if (const cudaError_t first = FirstError(error, cudaStreamSynchronize(stream)); first != cudaSuccess) return first;
    if (const Damage found = FindDamage(copy.data(), count)) damage = offset + *found;
  }
  return cudaSuccess;
} catch (const std::bad_alloc&) {
  return cudaErrorMemoryAllocation;
}

// Works on a stream of its own, since the caller's may be busy or capturing.
inline cudaError_t RefreshDeviceBlock(const Block& block, bool check, Damage& damage) {
  DeviceGuard guard;
  if (const cudaError_t error = guard.Enter(block.home->Device()); error != cudaSuccess) return error;
  cudaStream_t stream = nullptr;
  cudaError_t error = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  if (error != cudaSuccess) return error;
  if (check) error = FindDeviceDamage(block, stream, damage);
  error = FirstError(error, cudaMemsetAsync(block.address, kFreshByte, block.bytes, stream));
  // The fill must not land on the caller's data.
  Insist([stream] { return cudaStreamSynchronize(stream); });
  Insist([stream] { return cudaStreamDestroy(stream); });
  return error;
}

// Checks and refills a block that no stream is using. The fill has ended on return.
inline Damage PoisonFresh(Block& block, bool pinned) {
  const bool check = std::exchange(block.poisoned, false);
  Damage damage;
  if (!pinned) {
    Succeeded(SparingCaptures([&] { return RefreshDeviceBlock(block, check, damage); }));
    return damage;
  }
  AllowHostAccess(block.address, block.bytes);
  if (check) damage = FindDamage(static_cast<const unsigned char*>(block.address), block.bytes);
  std::memset(block.address, kFreshByte, block.bytes);
  return damage;
}

// The legacy stream and the blocking ones follow each other's work, which a query of one of them need not cover.
inline bool IsSurelyIdle(cudaStream_t stream) {
  unsigned flags = 0;
  return Succeeded(cudaStreamGetFlags(stream, &flags)) && (flags & cudaStreamNonBlocking) != 0 &&
         Succeeded(SparingCaptures([stream] { return cudaStreamQuery(stream); }));
}

// The CPU fills an idle pinned block itself, so that a write straight after the free is not painted over.
inline bool FillAfterWork(const Block& block, bool pinned, StreamKey key) {
  const int device = block.owner.list->GetContext()->Device();
  StreamIdentity stream;
  if (!Succeeded(Identify(block.owner.stream, device, stream)) || stream.key != key) return false;
  DeviceGuard guard;
  if (!Succeeded(guard.Enter(device))) return false;
  if (pinned && IsSurelyIdle(stream.handle)) {
    std::memset(block.address, kFreedByte, block.bytes);
    return true;
  }
  return Succeeded(cudaMemsetAsync(block.address, kFreedByte, block.bytes, stream.handle));
}

// A block that other streams or a graph may still read is not filled.
inline void PoisonFreed(Block& block, bool pinned) {
  if (!block.HasOneStream()) return;
  Context& context = *block.owner.list->GetContext();
  if (!Succeeded(context.Verify()) || context.IsDead() || !IsMemoryValid(block, &context)) return;
  block.owner.list->IfStreamLives(block.owner,
                                  [&](StreamKey key) { block.poisoned = FillAfterWork(block, pinned, key); });
  if (pinned && block.poisoned) ForbidHostAccess(block.address, block.bytes);
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
