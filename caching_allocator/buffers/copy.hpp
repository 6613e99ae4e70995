// Copies between buffers, which tell both buffers and their allocators about the stream.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstddef>
#include <stdexcept>
#include <string>
#include <type_traits>

#include "../detail/gpu/default_stream.hpp"
#include "device_buffer.hpp"
#include "pinned_buffer.hpp"
#include "shared_buffer.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail::buffers {

inline void CheckRange(const char* side, std::size_t offset, std::size_t count, std::size_t size) {
  if (offset <= size && count <= size - offset) return;
  throw std::out_of_range(Message("cannot copy " + std::to_string(count) + " elements at offset " +
                                  std::to_string(offset) + " of a " + side + " of " + std::to_string(size)));
}

// One end of a copy, for each kind of buffer. A const buffer is the source.
struct Copier {
  template <typename Buffer>
  static auto* Begin(Buffer& buffer, const StreamRef& stream) {
    if constexpr (std::is_const_v<Buffer>) {
      return buffer.Read(stream.handle);
    } else {
      return buffer.Write(stream.handle);
    }
  }

  // So that the CPU waits for the copy itself, and not for what the stream is given later.
  template <typename Buffer>
  static void End([[maybe_unused]] Buffer& buffer, [[maybe_unused]] const StreamRef& stream) {
    if constexpr (kIsPinned<Buffer>) buffer.storage_->GetHistory().End(stream, kAccess<Buffer>);
  }

  template <typename Buffer>
  static constexpr bool kIsPinned = std::is_base_of_v<PinnedBuffer<typename Buffer::value_type>, Buffer>;

  template <typename Buffer>
  static constexpr Access kAccess = std::is_const_v<Buffer> ? Access::kRead : Access::kWrite;
};

}  // namespace detail::buffers

/// Queues a copy of `count` elements between two buffers of one element type, of which at most one is pinned. The CPU
/// does not wait. The copy follows earlier work on both as Read and Write do, and either may be destroyed at once.
///
/// Throws std::out_of_range for a range outside its buffer, and std::invalid_argument for ranges that overlap.
/// CudaError and, for a shared destination, AllocationError mean that the copy was not queued.
template <typename To, typename From>
CACHING_ALLOCATOR_STREAM_ABI void CopyAsync(To& to, std::size_t to_offset, const From& from, std::size_t from_offset,
                                            std::size_t count, cudaStream_t stream) {
  using detail::buffers::Copier;
  static_assert(!std::is_const_v<To>, "the destination is const");
  static_assert(std::is_same_v<typename To::value_type, typename From::value_type>, "the element types differ");
  static_assert(!Copier::kIsPinned<To> || !Copier::kIsPinned<From>,
                "CUDA copies from host to host synchronously: use std::copy with Read() and Write()");
  detail::buffers::CheckRange("destination", to_offset, count, to.size());
  detail::buffers::CheckRange("source", from_offset, count, from.size());
  const std::size_t distance = std::max(to_offset, from_offset) - std::min(to_offset, from_offset);
  if (static_cast<const void*>(&to) == &from && distance < count) {
    throw std::invalid_argument(detail::Message("cannot copy between ranges that overlap"));
  }
  if (count == 0) return;

  const auto on = detail::buffers::StreamRef::Of(detail::Explicit(stream));
  // The destination first: if it is shared it may move, and it may be the source too.
  void* target = Copier::Begin(to, on) + to_offset;
  const void* source = Copier::Begin(from, on) + from_offset;
  detail::Check(detail::buffers::QueueCopy(target, source, count * sizeof(typename To::value_type), on),
                "queue a copy");
  Copier::End(to, on);
  Copier::End(from, on);
}

/// Copies a whole buffer. Throws std::invalid_argument if the sizes differ.
template <typename To, typename From>
CACHING_ALLOCATOR_STREAM_ABI void CopyAsync(To& to, const From& from, cudaStream_t stream) {
  if (to.size() != from.size()) {
    throw std::invalid_argument(detail::Message("cannot copy a buffer of " + std::to_string(from.size()) +
                                                " elements to one of " + std::to_string(to.size())));
  }
  CopyAsync(to, 0, from, 0, from.size(), stream);
}

CACHING_ALLOCATOR_END_NAMESPACE
