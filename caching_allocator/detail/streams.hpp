// Which free list belongs to which stream, and which streams are attached.
#pragma once

#include <mutex>
#include <optional>

#include "arenas.hpp"
#include "contexts.hpp"
#include "free_list.hpp"
#include "lookup_table.hpp"
#include "stream_identity.hpp"
#include "uses.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

class Streams {
 public:
  Streams(Contexts& contexts, Arenas& arenas) : contexts_(contexts), arenas_(arenas) {}

  // Zero unless the stream is attached. Only then does a handle identify a stream.
  [[nodiscard]] StreamKey AttachedKey(cudaStream_t handle) const { return attached_.Find(KeyOf(handle)); }
  // By the time the caller locks the list, it may be another stream's.
  [[nodiscard]] FreeList* FindList(StreamKey key) const { return key != 0 ? lists_.Find(key) : nullptr; }

  cudaError_t Identify(cudaStream_t handle, int device, StreamIdentity& stream) const {
    stream = {handle, AttachedKey(handle)};
    return stream.key != 0 ? cudaSuccess : detail::Identify(handle, device, stream);
  }

  // Begins a use of a stream that is not capturing, making its list if need be.
  cudaError_t Open(const StreamIdentity& stream, Use& use) {
    if (TryOpen(stream, use)) return cudaSuccess;
    Context* context = nullptr;
    Arena* arena = nullptr;
    if (const cudaError_t error = FindContextOf(stream, contexts_, context); error != cudaSuccess) return error;
    if (const cudaError_t error = arenas_.Find(context->Device(), arena); error != cudaSuccess) return error;
    const std::scoped_lock lock(lists_mutex_);
    while (!TryOpen(stream, use)) {
      lists_.ReserveOne();
      FreeList& list = arena->UnboundList();
      list.Bind(stream.key, *context);
      lists_.Insert(stream.key, &list);
    }
    return cudaSuccess;
  }

  void TryUnbind(FreeList& list) {
    const std::scoped_lock lock(lists_mutex_);
    const StreamKey key = list.TryUnbind();
    if (key == 0) return;
    lists_.Erase(key);
    list.GetArena().Recycle(list);
  }

  cudaError_t Attach(cudaStream_t handle) {
    if (IsDefaultStream(handle)) return cudaErrorInvalidValue;
    StreamIdentity stream;
    if (const cudaError_t error = Identify(handle, kNoDevice, stream); error != cudaSuccess) return error;
    if (stream.IsCapturing()) return cudaErrorStreamCaptureUnsupported;
    ScopedUse use;
    if (const cudaError_t error = Open(stream, use.Get()); error != cudaSuccess) return error;
    const std::scoped_lock lock(attach_mutex_);
    attached_.Insert(KeyOf(handle), stream.key);
    use.Get().list->Attach(handle);
    return cudaSuccess;
  }

  cudaError_t Detach(cudaStream_t handle) {
    const std::scoped_lock lock(attach_mutex_);
    FreeList* list = FindList(AttachedKey(handle));
    if (list == nullptr) return cudaErrorInvalidValue;
    // Programs often end with a reset, inside the scope of their attachments.
    Insist([list] { return list->GetContext()->Verify(); });
    bool still_attached = false;
    const cudaError_t error = list->Detach(still_attached);
    if (!still_attached) attached_.Erase(KeyOf(handle));
    return error;
  }

 private:
  bool TryOpen(const StreamIdentity& stream, Use& use) const {
    FreeList* list = FindList(stream.key);
    const std::optional<Use> opened = list != nullptr ? list->Open(stream.key, stream.handle) : std::nullopt;
    if (opened) use = *opened;
    return opened.has_value();
  }

  LookupTable<FreeList*> lists_;     // Written under lists_mutex_.
  LookupTable<StreamKey> attached_;  // Written under attach_mutex_.
  Contexts& contexts_;
  Arenas& arenas_;
  std::mutex lists_mutex_;
  std::mutex attach_mutex_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
