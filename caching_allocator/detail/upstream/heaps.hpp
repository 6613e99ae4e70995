// The heaps of one domain, one for each context, and the mutex over their books. It is never held during a driver call.
// Every range in them is idle.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

#include "heap.hpp"
#include "upstream.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// A range, and the context that it ends with.
struct Piece {
  Context* home = nullptr;
  Span span;
};

// Mapped pages would outlive their context, but are given up with it, as cudaMalloc's memory is.
struct ContextHeap {
  explicit ContextHeap(Context& context) : home(context) {}

  Context& home;
  // These two are set before other threads can see the heap.
  PageMapper mapper;
  Span addresses;
  // These two are guarded by the mutex of Heaps.
  Heap books;
  bool can_map = false;
};

// Any method that is not noexcept may throw std::bad_alloc, and then has taken nothing.
class Heaps {
 public:
  using Lock = std::unique_lock<std::mutex>;
  using Handle = std::shared_ptr<ContextHeap>;

  explicit Heaps(const Upstream& upstream) : upstream_(upstream) {}

  // From the context's heap, or for pinned memory from another on the same NUMA node.
  Piece Take(const Context& home, std::size_t bytes) {
    const Lock lock(mutex_);
    const Handle* own = Find(home);
    return own != nullptr ? Take(lock, **own, bytes, /*any_node=*/false) : Piece{};
  }

  // The spans are of that context's heap. See Heap::TakeWith.
  Span TakeWith(const Context& home, const LentSpans& lent, std::size_t bytes) {
    const Lock lock(mutex_);
    const Span span = (*Find(home))->books.TakeWith(lent, bytes);
    peak_used_ = PeakUsed(lock, 0);
    return span;
  }

  // False if the host is out of memory.
  bool Give(const Piece& piece) noexcept try {
    const Lock lock(mutex_);
    (*Find(*piece.home))->books.Give(piece.span);
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }

  [[nodiscard]] std::size_t IdlePageBytes() noexcept {
    const Lock lock(mutex_);
    std::size_t bytes = 0;
    for (const Handle& heap : heaps_) bytes += heap->books.IdlePageBytes();
    return bytes;
  }

  void AddCounters(MemoryStatistics& statistics) noexcept {
    const Lock lock(mutex_);
    for (const Handle& heap : heaps_) {
      statistics.heap_free_bytes += heap->books.Free().Bytes();
      statistics.largest_free_range = std::max(statistics.largest_free_range, heap->books.Free().Largest());
    }
  }

  // --- Opening and closing.

  // Makes the context's heap if need be.
  cudaError_t Open(Context& home, Handle& heap) {
    if ((heap = FindLocking(home))) return cudaSuccess;
    const Lock opening(opening_mutex_);
    if ((heap = FindLocking(home))) return cudaSuccess;
    heap = std::make_shared<ContextHeap>(home);
    if (const cudaError_t error = ReserveAddresses(*heap); error != cudaSuccess) return error;
    try {
      if (heap->can_map) heap->books.SetAddresses(heap->addresses);
      const Lock lock(mutex_);
      heaps_.push_back(heap);
    } catch (const std::bad_alloc&) {
      Close(*heap);
      throw;
    }
    return cudaSuccess;
  }

  // Closes each heap that has no page left, and whose context the predicate accepts.
  template <typename Predicate>
  void CloseEmptyIf(Predicate accepts) noexcept {
    for (Lock lock(mutex_);; lock.lock()) {
      const auto found = std::find_if(heaps_.begin(), heaps_.end(),
                                      [&](const Handle& heap) { return heap->books.IsEmpty() && accepts(heap->home); });
      if (found == heaps_.end()) return;
      const Handle heap = std::move(*found);
      heaps_.erase(found);
      lock.unlock();
      Close(*heap);
    }
  }

  // --- For HeapSizer, which needs several steps under one hold of the mutex.

  [[nodiscard]] Lock Enter() { return Lock(mutex_); }
  [[nodiscard]] const std::vector<Handle>& All(const Lock& /*held*/) const { return heaps_; }

  Piece Take(const Lock& held, ContextHeap& own, std::size_t bytes, bool any_node) noexcept {
    Piece piece{&own.home, own.books.Take(bytes)};
    for (auto other = heaps_.begin(); !piece.span && other != heaps_.end(); ++other) {
      if (MayBorrow(own, **other, any_node)) piece = {&(*other)->home, (*other)->books.Take(bytes)};
    }
    peak_used_ = PeakUsed(held, 0);
    return piece;
  }

  // The most that will have been in blocks, once `more` bytes are.
  [[nodiscard]] std::size_t PeakUsed(const Lock& /*held*/, std::size_t more) const {
    for (const Handle& heap : heaps_) more += heap->books.Bytes() - heap->books.Free().Bytes();
    return std::max(peak_used_, more);
  }

  void ForgetPeak(const Lock& /*held*/) { peak_used_ = 0; }

 private:
  [[nodiscard]] const Handle* Find(const Context& home) const {
    const auto found =
        std::find_if(heaps_.begin(), heaps_.end(), [&](const Handle& heap) { return &heap->home == &home; });
    return found != heaps_.end() ? &*found : nullptr;
  }

  Handle FindLocking(const Context& home) {
    const Lock lock(mutex_);
    const Handle* heap = Find(home);
    return heap != nullptr ? *heap : nullptr;
  }

  // As between the blocks of an arena: only primaries share, and only pinned memory.
  [[nodiscard]] bool MayBorrow(const ContextHeap& own, const ContextHeap& other, bool any_node) const {
    return upstream_.Kind().IsPortable() && &other != &own && own.home.IsPrimary() && other.home.IsPrimary() &&
           !other.home.IsKnownDead() && (any_node || own.mapper.Place() == other.mapper.Place());
  }

  // Addresses cost nothing, and plenty of them leave room for pages to move. A heap that gets none uses segments.
  cudaError_t ReserveAddresses(ContextHeap& heap) const {
    constexpr std::size_t kGiB = std::size_t{1} << 30U;
    cudaError_t error = heap.mapper.Open(upstream_.Kind(), heap.home.Device());
    if (error == cudaSuccess) {
      const std::size_t most =
          std::min({upstream_.Measure(heap.home).total, upstream_.HardLimit().Limit(), 256 * kGiB});
      error = PageMapper::Reserve(RoundUp(4 * most, kGiB), heap.addresses);
    }
    heap.can_map = error == cudaSuccess;
    return MeansCannotMap(error) || error == cudaErrorMemoryAllocation ? cudaSuccess : error;
  }

  static void Close(const ContextHeap& heap) {
    if (heap.addresses) PageMapper::Unreserve(heap.addresses);
  }

  const Upstream& upstream_;
  std::mutex opening_mutex_;  // Comes before mutex_.
  std::mutex mutex_;
  std::vector<Handle> heaps_;  // Guarded by mutex_.
  std::size_t peak_used_ = 0;  // Guarded by mutex_.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
