// The methods that enter the engine. allocator_base.hpp includes this, unless caching_allocator.cpp compiles it once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "declarations.hpp"
#include "detail/debug/environment.hpp"
#include "detail/pool/pool.hpp"

#ifdef CACHING_ALLOCATOR_IN_SOURCE_FILE
#define CACHING_ALLOCATOR_INLINE
#else
#define CACHING_ALLOCATOR_INLINE inline
#endif

CACHING_ALLOCATOR_BEGIN_NAMESPACE
// NOLINTBEGIN(misc-definitions-in-headers): they are inline wherever this is a header.

CACHING_ALLOCATOR_INLINE AllocatorBase::AllocatorBase(const Options& options, Memory memory)
    : options_(detail::WithEnvironment(options, detail::MemoryKind(memory), detail::FindProblem)),
      pool_(detail::Pool::Make(options_, detail::MemoryKind(memory, options_.pinned_flags), &debug,
                               /*replaces_bins=*/options_.heap && !options.heap)),
      max_cached_bytes(pool_->MaxCachedBytes()) {}

CACHING_ALLOCATOR_INLINE AllocatorBase::~AllocatorBase() { detail::Pool::Close(pool_); }

CACHING_ALLOCATOR_INLINE const char* AllocatorBase::ConfigurationError() const { return pool_->ConfigurationError(); }

CACHING_ALLOCATOR_INLINE cudaError_t AllocatorBase::AllocateInOrder(int device, void** pointer, std::size_t bytes,
                                                                    cudaStream_t stream) noexcept {
  return pool_->Allocate({device, bytes, stream, detail::Reuse::kInStreamOrder}, pointer);
}

CACHING_ALLOCATOR_INLINE cudaError_t AllocatorBase::AllocateFinished(int device, void** pointer, std::size_t bytes,
                                                                     cudaStream_t stream) noexcept {
  return pool_->Allocate({device, bytes, stream, detail::Reuse::kWhenFinished}, pointer);
}

CACHING_ALLOCATOR_INLINE cudaError_t AllocatorBase::FreeBlock(int device, void* pointer, cudaStream_t stream) noexcept {
  return pool_->Free(device, pointer, stream, detail::Spelling::kOwn);
}

CACHING_ALLOCATOR_INLINE cudaError_t AllocatorBase::FreeAsCubDoes(int device, void* pointer) noexcept {
  return pool_->Free(device, pointer, nullptr, detail::Spelling::kCub);
}

CACHING_ALLOCATOR_INLINE cudaError_t AllocatorBase::FreeIdle(void* pointer) noexcept {
  return pool_->FreeIdle(pointer);
}

CACHING_ALLOCATOR_INLINE cudaError_t AllocatorBase::AddUse(const void* pointer, cudaStream_t stream) noexcept {
  return pool_->RecordStream(pointer, stream);
}

CACHING_ALLOCATOR_INLINE cudaError_t AllocatorBase::AttachStream(cudaStream_t stream) noexcept {
  detail::StreamKey key = 0;
  return pool_->Attach(stream, key);
}

CACHING_ALLOCATOR_INLINE cudaError_t AllocatorBase::DetachStream(cudaStream_t stream) noexcept {
  return pool_->Detach(stream);
}

CACHING_ALLOCATOR_INLINE cudaError_t AllocatorBase::Trim(std::size_t keep_bytes) noexcept {
  return pool_->Trim(keep_bytes);
}

CACHING_ALLOCATOR_INLINE cudaError_t AllocatorBase::SetMaxCachedBytes(std::size_t bytes) noexcept {
  return pool_->SetMaxCachedBytes(bytes);
}

CACHING_ALLOCATOR_INLINE Statistics AllocatorBase::GetStatistics() const { return pool_->Stats(); }

CACHING_ALLOCATOR_INLINE void AllocatorBase::ResetPeaks() noexcept { pool_->ResetPeaks(); }

CACHING_ALLOCATOR_INLINE cudaError_t AllocatorBase::AddObserver(std::shared_ptr<Observer> observer) noexcept {
  return pool_->AddObserver(std::move(observer));
}

CACHING_ALLOCATOR_INLINE cudaError_t AllocatorBase::RemoveObserver(const Observer& observer) noexcept {
  return pool_->RemoveObserver(observer);
}

CACHING_ALLOCATOR_INLINE Usage AllocatorBase::TotalUsage(int device) const {
  Usage total;
  pool_->Tally(device, [&total](int /*device*/, const Usage& usage) { total += usage; });
  return total;
}

namespace detail {

CACHING_ALLOCATOR_INLINE Statistics Tally(Pool& pool) {
  Statistics statistics;
  pool.Tally(kNoDevice, [&](int device, const MemoryStatistics& memory) { statistics.devices[device] = memory; });
  return statistics;
}

CACHING_ALLOCATOR_INLINE cudaError_t SetHardLimit(Pool& pool, int device, std::size_t bytes) noexcept {
  return pool.SetHardLimit(device, bytes);
}

CACHING_ALLOCATOR_INLINE cudaError_t Attach(Pool& pool, cudaStream_t stream, std::uint64_t& key) noexcept {
  return pool.Attach(stream, key);
}

CACHING_ALLOCATOR_INLINE void DetachQuietly(Pool& pool, cudaStream_t stream, std::uint64_t key) noexcept {
  const cudaError_t error = pool.Detach(stream, key);
  if (error != cudaErrorInvalidValue) ClearLastError(error);  // That one is ours: it was detached by hand.
}

CACHING_ALLOCATOR_INLINE cudaError_t AllocateForAnyStream(Pool& pool, void** pointer, std::size_t bytes) noexcept {
  return pool.Allocate({kNoDevice, bytes, cudaStreamLegacy, Reuse::kWhenFinished}, pointer);
}

CACHING_ALLOCATOR_INLINE cudaError_t FindContextOfBlock(Pool& pool, const void* live, CUctx_st*& handle) noexcept {
  return pool.FindContextOfBlock(live, handle);
}

CACHING_ALLOCATOR_INLINE cudaError_t DrainContextsOfBlock(Pool& pool, const void* live) noexcept {
  return pool.DrainContextsOfBlock(live);
}

CACHING_ALLOCATOR_INLINE bool NoteOverlay() noexcept {
  static_cast<void>(AllPeers());  // Now, before any thread could fork in the middle of it.
  return OverlayIsInUse().exchange(true);
}

}  // namespace detail

// NOLINTEND(misc-definitions-in-headers)
CACHING_ALLOCATOR_END_NAMESPACE
