// Finds a stream's cache: by the stream's id, or by its handle while it is attached.
#pragma once

#include <cstddef>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "../base/lifetimes.hpp"
#include "../base/lookup_table.hpp"
#include "../cache/stream_cache.hpp"
#include "../cache/uses.hpp"
#include "../gpu/contexts.hpp"
#include "domains.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

template <typename = void>
class StreamRegistry {
 public:
  StreamRegistry(Contexts& contexts, Domains<>& domains) : contexts_(contexts), domains_(domains) {}

  // At the allocator's end.
  void IgnoreThreadExits() { exits_.Close(); }

  void OnThreadExit(StreamKey key) const {
    if (StreamCache* cache = Find(key)) cache->OnThreadExit(key);
  }

  // By the time the caller locks the cache, it may be another stream's.
  [[nodiscard]] StreamCache* Find(StreamKey key) const { return key != 0 ? caches_.Find(key) : nullptr; }

  // Begins a use, and makes the stream's cache if need be. A capturing stream's use has none.
  // Even on failure, or if it throws std::bad_alloc, the use is left open.
  cudaError_t Open(StreamIdentity& stream, Use& use) {
    use = UnidentifiedUse(stream.handle);
    if (TryOpen(stream, use)) return cudaSuccess;
    if (const cudaError_t error = Locate(contexts_, stream); error != cudaSuccess) return error;
    use.located = true;
    if (stream.IsCapturing()) return cudaSuccess;
    Arena* arena = nullptr;
    if (const cudaError_t error = domains_.FindArena(*stream.location.context, arena); error != cudaSuccess) {
      return error;
    }
    // Before the mutex: subscribing takes the dynamic loader's lock, under which a library's initialiser may allocate.
    const bool is_watched = stream.handle == cudaStreamPerThread && exits_.Subscribe(stream.key);
    const std::scoped_lock lock(mutex_);
    while (!TryOpen(stream, use)) {
      caches_.ReserveOne();
      caches_.Insert(stream.key, &arena->Bind(stream, is_watched));
    }
    return cudaSuccess;
  }

  void TryUnbind(StreamCache& cache) {
    const std::scoped_lock lock(mutex_);
    const StreamKey key = cache.TryUnbind();
    if (key == 0) return;
    caches_.Erase(key);
    cache.GetArena().KeepForNextStream(cache);
  }

  static Use UnidentifiedUse(cudaStream_t stream) {
    return {nullptr, stream, nullptr, 0, Use::State::kOpen, /*located=*/false};
  }

 private:
  bool TryOpen(const StreamIdentity& stream, Use& use) const {
    StreamCache* cache = Find(stream.key);
    const std::optional<Use> opened = cache != nullptr ? cache->Open(stream.key, stream.handle) : std::nullopt;
    if (opened) use = *opened;
    return opened.has_value();
  }

  LookupTable<StreamCache*> caches_;  // Written under mutex_.
  Contexts& contexts_;
  Domains<>& domains_;
  ThreadExits<StreamRegistry> exits_{*this};
  std::mutex mutex_;
};

// Which streams are attached. Only then does a handle identify a stream.
template <typename = void>
class Attachments {
 public:
  Attachments(Contexts& contexts, StreamRegistry<>& streams) : contexts_(contexts), streams_(streams) {}

  // Zero unless the stream is attached. Takes no lock.
  [[nodiscard]] StreamKey KeyOfHandle(cudaStream_t handle) const { return keys_.Find(KeyOf(handle)); }

  // Null unless the stream is attached. Takes no lock, so by the time the caller locks the cache it may be another's.
  [[nodiscard]] StreamCache* CacheOfHandle(cudaStream_t handle) const { return caches_.Find(KeyOf(handle)); }

  // Asks the driver even about a handle that is attached: its stream may have died with its context.
  // May throw std::bad_alloc.
  cudaError_t Attach(cudaStream_t handle, StreamKey& key) {
    if (IsDefaultStream(handle)) return cudaErrorInvalidValue;
    StreamIdentity stream{handle, 0, {}};
    if (const cudaError_t error = Identify(contexts_, stream); error != cudaSuccess) return error;
    if (stream.IsCapturing()) return cudaErrorStreamCaptureUnsupported;
    ScopedUse use;
    if (const cudaError_t error = streams_.Open(stream, use.Get()); error != cudaSuccess) return error;
    const std::scoped_lock lock(mutex_);
    keys_.ReserveOne();
    caches_.ReserveOne();
    Counts& counts = counts_.try_emplace(handle).first->second;
    if (counts.live != 0 && KeyOfHandle(handle) != stream.key) Orphan(handle, counts);
    ++counts.live;
    use.Get().cache->Attach(handle);
    caches_.Insert(KeyOf(handle), use.Get().cache);
    keys_.Insert(KeyOf(handle), key = stream.key);
    return cudaSuccess;
  }

  // `key` is what Attach gave, or zero for whichever stream has the handle.
  Detached Detach(cudaStream_t handle, StreamKey key) {
    const std::scoped_lock lock(mutex_);
    const auto found = counts_.find(handle);
    if (found == counts_.end()) return {cudaErrorInvalidValue};
    Counts& counts = found->second;
    const bool is_live = counts.live != 0 && (key == 0 || key == KeyOfHandle(handle));
    if (!is_live && counts.orphaned == 0) return {cudaErrorInvalidValue};
    --(is_live ? counts.live : counts.orphaned);
    const Detached detached = is_live && counts.live == 0 ? Unlist(handle).Detach() : Detached{};
    if (counts.live + counts.orphaned == 0) counts_.erase(found);
    return detached;
  }

  // How the caller has broken the promise of an attached handle, or null. `is_named`: the caller has just given us the
  // handle. Otherwise its stream may have ended with its context, which breaks no promise.
  const char* FindBrokenPromise(cudaStream_t handle, bool is_named) {
    if (KeyOfHandle(handle) == 0) return nullptr;
    const std::scoped_lock lock(mutex_);  // Keeps the stream attached, and so alive.
    const StreamKey attached = KeyOfHandle(handle);
    if (attached == 0 || !(is_named || CacheOfHandle(handle)->GetContext()->IsAlive())) return nullptr;
    StreamKey key = 0;
    if (ReadStreamKey(handle, key) != cudaSuccess || key == attached) return nullptr;
    return key == 0 ? "is being captured" : "was destroyed, and another stream has its handle";
  }

  // Ends the attachments whose context the predicate accepts, without touching their streams.
  template <typename Predicate>
  void OrphanIf(Predicate accepts) {
    const std::scoped_lock lock(mutex_);
    for (auto& [handle, counts] : counts_) {
      if (counts.live != 0 && accepts(*CacheOfHandle(handle)->GetContext())) Orphan(handle, counts);
    }
  }

 private:
  // Calls of Attach that await their Detach.
  struct Counts {
    std::size_t live = 0;
    std::size_t orphaned = 0;  // For streams that have died, and whose handle may now be another's.
  };

  // The cache stays bound until the caller has detached it.
  StreamCache& Unlist(cudaStream_t handle) {
    StreamCache& cache = *CacheOfHandle(handle);
    caches_.Erase(KeyOf(handle));
    keys_.Erase(KeyOf(handle));
    return cache;
  }

  void Orphan(cudaStream_t handle, Counts& counts) {
    Unlist(handle).DetachWithoutRecord();
    counts.orphaned += std::exchange(counts.live, 0);
  }

  LookupTable<StreamKey> keys_;       // Written under mutex_.
  LookupTable<StreamCache*> caches_;  // Written under mutex_.
  Contexts& contexts_;
  StreamRegistry<>& streams_;
  std::mutex mutex_;
  std::map<cudaStream_t, Counts> counts_;  // Guarded by mutex_.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
