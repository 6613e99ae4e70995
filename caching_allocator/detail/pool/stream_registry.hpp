// Which cache belongs to which stream.
#pragma once

#include <mutex>
#include <optional>

#include "../base/lookup_table.hpp"
#include "../base/thread_exit.hpp"
#include "../cache/stream_cache.hpp"
#include "../gpu/stream_identity.hpp"
#include "domains.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

class StreamRegistry {
 public:
  StreamRegistry(Contexts& contexts, Domains& domains) : contexts_(contexts), domains_(domains) {}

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
    cache.GetArena().Recycle(cache);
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
  Domains& domains_;
  ThreadExits<StreamRegistry> exits_{*this};
  std::mutex mutex_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
