// The methods of Pool through which a program sets it up: its streams and graphs, how much it keeps, and its observers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "pool.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

template <typename Unused>
cudaError_t Pool<Unused>::Attach(cudaStream_t stream, StreamKey& key) noexcept {
  if (stream == nullptr || problem_ != nullptr) return cudaErrorInvalidValue;
  return Enter([&] {
    scavenger_.SweepWhereDue();
    const cudaError_t error = attachments_.Attach(stream, key);
    scavenger_.ForgetDeadContexts();
    return error;
  });
}

template <typename Unused>
cudaError_t Pool<Unused>::Detach(cudaStream_t stream, StreamKey key) noexcept {
  return Enter([&] {
    const Detached detached = attachments_.Detach(stream, key);
    // Misses will defer the stream's blocks, and no allocation releases those.
    if (detached.stranded) domains_.ForEach([](Domain& domain) { domain.Flushes().ShortenDeferredFrees(); });
    return detached.error;
  });
}

template <typename Unused>
cudaError_t Pool<Unused>::JoinGraphSet(cudaStream_t stream, std::uint64_t set) noexcept {
  return Enter([&] {
    scavenger_.TakeBackLeftovers();  // Only the blocks that are free by now can serve this capture.
    return captures_.JoinSet(stream, set);
  });
}

template <typename Unused>
cudaError_t Pool<Unused>::Reserve(std::size_t bytes, cudaStream_t stream) noexcept {
  if (problem_ != nullptr) return cudaErrorInvalidValue;
  if (options_.heap && options_.no_cache) return cudaSuccess;  // A debugging mode must not fail the program.
  return Enter([&] {
    scavenger_.CatchUp();
    return misses_.Reserve(bytes, stream);
  });
}

template <typename Unused>
cudaError_t Pool<Unused>::Trim(std::size_t keep_bytes) noexcept {
  if (keep_bytes == 0) Orphans<>::ReleaseMemory();
  return OnEachDomain([keep_bytes](Domain& domain) {
    domain.GetSupply().EndReservation();
    return domain.Flushes().Trim(keep_bytes);
  });
}

template <typename Unused>
cudaError_t Pool<Unused>::SetMaxCachedBytes(std::size_t bytes) noexcept {
  if (!fork_guard_.IsInherited()) domains_.SetMaxCachedBytes(bytes);
  bins_.SetCap(bytes);
  reporter_.NoteCap(bytes);
  return OnEachDomain([](Domain& domain) { return domain.EnforceCap(); });
}

// These three do not start CUDA, and so do not bind the allocator to this process.
template <typename Unused>
cudaError_t Pool<Unused>::SetHardLimit(int device, std::size_t bytes) noexcept {
  return UnlessInherited([&] {
    domains_.SetHardLimit(device, bytes);
    return cudaSuccess;
  });
}

template <typename Unused>
cudaError_t Pool<Unused>::AddObserver(std::shared_ptr<Observer> observer) noexcept {
  if (!observer) return cudaErrorInvalidValue;
  return UnlessInherited([&] {
    scavenger_.CatchUp();  // It must not be told of memory that has died.
    observers_.Users().Add(std::move(observer));
    return cudaSuccess;
  });
}

template <typename Unused>
cudaError_t Pool<Unused>::RemoveObserver(const Observer& observer) noexcept {
  return UnlessInherited([&] { return observers_.Users().Remove(observer) ? cudaSuccess : cudaErrorInvalidValue; });
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
