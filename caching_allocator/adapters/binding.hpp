// What the adapters share: an allocator tied to a stream or to none, which reports failures by throwing.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstddef>
#include <new>
#include <type_traits>

#include "../default_allocators.hpp"
#include "../detail/gpu/stream_handle.hpp"
#include "../errors.hpp"
#include "../managed_allocator.hpp"
#include "detail/alignment.hpp"
#include "detail/default_streams.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Where a binding's memory lies. The allocators' usual choice is the current device, or for pinned memory none.
enum class Placing { kUsual, kStreamsDevice };

inline cudaError_t AllocateOn(CachingDeviceAllocator& from, void** pointer, std::size_t bytes, cudaStream_t stream) {
  return from.DeviceAllocate(pointer, bytes, stream);
}

inline cudaError_t AllocateOn(CachingHostAllocator& from, void** pointer, std::size_t bytes, cudaStream_t stream) {
  return from.HostAllocate(pointer, bytes, stream);
}

inline cudaError_t AllocateOn(CachingManagedAllocator& from, void** pointer, std::size_t bytes, cudaStream_t stream) {
  return from.ManagedAllocate(pointer, bytes, stream);
}

inline cudaError_t FreeOn(CachingDeviceAllocator& to, void* block) noexcept { return to.DeviceFree(block); }
inline cudaError_t FreeOn(CachingHostAllocator& to, void* block) noexcept { return to.HostFree(block); }
inline cudaError_t FreeOn(CachingManagedAllocator& to, void* block) noexcept { return to.ManagedFree(block); }

template <typename T>
std::size_t BytesOf(std::size_t count) {
  if (count > kNoLimit / sizeof(T)) throw std::bad_array_new_length();
  return count * sizeof(T);
}

template <typename Allocator, Placing kPlacing = Placing::kUsual>
struct Binding {
  Allocator* allocator;
  // Null for no stream, since Explicit has translated the null stream. As with cudaMalloc and cudaFree, the memory is
  // then valid on every stream, and a free waits for all of them.
  cudaStream_t stream = nullptr;

  [[nodiscard]] void* Allocate(std::size_t bytes, std::size_t alignment) const {
    CheckAlignment(alignment);
    if (alignment > kBlockAlignment) return AllocateOveraligned(bytes, alignment);
    void* const block = TryPlainSize(bytes, alignment);
    // CUDA documents the alignment of device memory only.
    if (block == nullptr) RefuseAlignment(alignment);
    return block;
  }

  // For memory that another stream will use first: the block's previous user may still be at work on this one.
  [[nodiscard]] void* AllocateIdle(std::size_t bytes, std::size_t alignment) const {
    if (stream == nullptr) return Allocate(bytes, alignment);
    Check(InContextOf(stream, [this] { return RefuseCapture(stream); }), "wait for a block's stream");
    void* const pointer = Allocate(bytes, alignment);
    const auto wait = [this] { return cudaStreamSynchronize(stream); };
    const cudaError_t error = InContextOf(stream, [&wait] { return InRelaxedCaptureMode(wait); });
    if (error != cudaSuccess) Free(pointer, alignment);
    Check(error, "wait for a block's stream");
    return pointer;
  }

  // These interfaces cannot report a failed free. The allocator never reuses such a block, and one that cannot even be
  // guarded stays live.
  void Free(void* pointer, std::size_t alignment = kBlockAlignment) const noexcept {
    if (pointer == nullptr) return;
    void* const block = TakeBlockBehind(pointer, alignment);
    if (!SucceededElseClear(WithRetries([&] { return GuardOtherStreams(block); }))) return;
    SucceededElseClear(FreeOn(*allocator, block));
  }

  bool operator==(const Binding& other) const { return allocator == other.allocator && stream == other.stream; }

 private:
  // Those that may be using the block, and that the allocator's own free would not cover.
  [[nodiscard]] cudaError_t GuardOtherStreams(const void* block) const {
    if (stream == nullptr) return PoolOf(*allocator)->DrainContextsOfBlock(block);
    constexpr bool kServesAnyDevice = !std::is_same_v<Allocator, CachingDeviceAllocator>;
    return kServesAnyDevice && IsDefaultStream(stream) ? RecordIfElsewhere(*allocator, block, stream) : cudaSuccess;
  }

  [[nodiscard]] void* AllocateBlock(std::size_t bytes) const {
    void* block = nullptr;
    const auto allocate = [&] {
      return stream != nullptr
                 ? AllocateOn(*allocator, &block, bytes, stream)
                 : PoolOf(*allocator)->Allocate({kNoDevice, bytes, cudaStreamLegacy, Reuse::kWhenFinished}, &block);
    };
    const bool follows_stream = kPlacing == Placing::kStreamsDevice && stream != nullptr && !IsDefaultStream(stream);
    const cudaError_t error = follows_stream ? InContextOf(stream, allocate) : allocate();
    if (error != cudaSuccess) ThrowFailure(error, *allocator, bytes, OutOfMemoryAs::kBadAlloc);
    return block;
  }

  void GiveBackUnused(void* block) const noexcept { SucceededElseClear(FreeOn(*allocator, block)); }

  // Null unless the block happens to be aligned.
  [[nodiscard]] void* TryPlainSize(std::size_t bytes, std::size_t alignment) const {
    void* const block = AllocateBlock(bytes);
    if (BytesToAlignment(block, alignment) == 0) return block;
    GiveBackUnused(block);
    return nullptr;
  }

  // Padding often costs a whole bin more, so it is the second choice.
  [[nodiscard]] void* AllocateOveraligned(std::size_t bytes, std::size_t alignment) const {
    void* block = MayComeAligned(bytes, alignment) ? TryPlainSize(bytes, alignment) : nullptr;
    // The sum cannot overflow: so large a size has just been refused.
    if (block == nullptr) block = AllocateBlock(std::max<std::size_t>(bytes, 1) + alignment - 1);
    void* const pointer = static_cast<char*>(block) + BytesToAlignment(block, alignment);
    try {
      OveralignedBlocks().Put(pointer, block);
    } catch (const std::bad_alloc&) {
      GiveBackUnused(block);
      throw;
    }
    return pointer;
  }
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
