// The heaps of one domain, one for each context and zone, and the mutex over their books. It is never held during a
// driver call. Every range in them is idle.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

#include "../base/brief_mutex.hpp"
#include "../base/size_classes.hpp"
#include "heap.hpp"
#include "upstream.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// A range, and the context that it ends with.
struct Piece {
  Context* home = nullptr;
  Span span;
  Zone zone = Zone::kLarge;
};

// Which other contexts' pinned memory a request may have.
enum class Sharing : std::uint8_t { kNone, kSameNode, kAnyNode };

// When a request may have memory of the other zone.
enum class Mixing : std::uint8_t { kNever, kLargeAmongSmall, kAlways };

// Mapped pages would outlive their context, but are given up with it, as cudaMalloc's memory is.
struct ContextHeap {
  ContextHeap(Context& context, Zone its_zone) : home(context), zone(its_zone) {}

  Context& home;
  const Zone zone;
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
  using Lock = std::unique_lock<BriefMutex>;
  using Handle = std::shared_ptr<ContextHeap>;

  explicit Heaps(const Upstream& upstream) : upstream_(upstream) {}

  Piece Take(const Context& home, std::size_t bytes, Sharing sharing) {
    const Lock lock(mutex_);
    const Handle* own = Find(home, ZoneOf(bytes));
    return own != nullptr ? Take(lock, **own, bytes, sharing, Mixing::kNever) : Piece{};
  }

  // The spans are of that context's large zone. See Heap::TakeWith.
  Span TakeWith(const Context& home, const LentSpans& lent, std::size_t bytes) {
    const Lock lock(mutex_);
    const Span span = (*Find(home, Zone::kLarge))->books.TakeWith(lent, bytes);
    if (span) CountTake(lock);
    return span;
  }

  // Gives the size of the free range that the piece becomes part of, or zero if the host is out of memory.
  std::size_t Give(const Piece& piece) noexcept try {
    const Lock lock(mutex_);
    return (*Find(*piece.home, piece.zone))->books.Give(piece.span).bytes;
  } catch (const std::bad_alloc&) {
    return 0;
  }

  [[nodiscard]] std::size_t FreeBytes() noexcept {
    const Lock lock(mutex_);
    std::size_t bytes = 0;
    for (const Handle& heap : heaps_) bytes += heap->books.Free().Bytes();
    return bytes;
  }

  [[nodiscard]] std::size_t IdlePageBytes(MayWait may_wait = MayWait::kYes) noexcept {
    const Lock lock(mutex_);
    std::size_t bytes = 0;
    for (const Handle& heap : heaps_) bytes += heap->books.IdlePageBytes(may_wait);
    return bytes;
  }

  void AddCounters(MemoryStatistics& statistics) noexcept {
    const Lock lock(mutex_);
    for (const Handle& heap : heaps_) {
      statistics.heap_free_bytes += heap->books.Free().Bytes();
      statistics.idle_page_bytes += heap->books.IdlePageBytes();
      statistics.largest_free_range = std::max(statistics.largest_free_range, heap->books.Free().Largest());
    }
  }

  // --- Opening and closing.

  // Makes the heap if need be.
  cudaError_t Open(Context& home, Zone zone, Handle& heap) {
    heap = FindLocking(home, zone);
    if (heap) return cudaSuccess;
    const std::scoped_lock opening(opening_mutex_);
    heap = FindLocking(home, zone);
    if (heap) return cudaSuccess;
    heap = std::make_shared<ContextHeap>(home, zone);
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

  // The size of the whole memory, once a heap has been opened.
  [[nodiscard]] std::size_t Capacity() const { return capacity_; }

  // Closes each heap that has no page left, and whose context the predicate accepts.
  template <typename Predicate>
  [[gnu::cold]] void CloseEmptyIf(Predicate accepts) noexcept {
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

  Piece Take(const Lock& held, ContextHeap& own, std::size_t bytes, Sharing sharing, Mixing mixing) noexcept {
    Piece piece{&own.home, own.books.Take(bytes), own.zone};
    for (auto other = heaps_.begin(); !piece.span && other != heaps_.end(); ++other) {
      ContextHeap& heap = **other;
      if (&heap == &own || !MayShare(own, heap, sharing) || !MayMix(own.zone, heap.zone, mixing)) continue;
      piece = {&heap.home, heap.books.Take(bytes), heap.zone};
    }
    if (piece.span) CountTake(held);
    return piece;
  }

  // The most that will have been in blocks, once `more` bytes are.
  [[nodiscard]] std::size_t PeakUsed(const Lock& /*held*/, std::size_t more) const {
    for (const Handle& heap : heaps_) more += heap->books.Bytes() - heap->books.Free().Bytes();
    return std::max(peak_used_, more);
  }

  [[nodiscard]] std::uint64_t Takes(const Lock& /*held*/) const { return takes_; }

  void ForgetPeak(const Lock& /*held*/) { peak_used_ = 0; }

 private:
  [[nodiscard]] const Handle* Find(const Context& home, Zone zone) const {
    const auto found = std::find_if(heaps_.begin(), heaps_.end(),
                                    [&](const Handle& heap) { return &heap->home == &home && heap->zone == zone; });
    return found != heaps_.end() ? &*found : nullptr;
  }

  void CountTake(const Lock& held) {
    peak_used_ = PeakUsed(held, 0);
    ++takes_;
  }

  Handle FindLocking(const Context& home, Zone zone) {
    const Lock lock(mutex_);
    const Handle* heap = Find(home, zone);
    return heap != nullptr ? *heap : nullptr;
  }

  // As between the blocks of an arena: only primaries share, and only pinned memory.
  [[nodiscard]] bool MayShare(const ContextHeap& own, const ContextHeap& other, Sharing sharing) const {
    if (&own.home == &other.home) return true;
    if (!upstream_.Kind().IsPortable() || !own.home.IsPrimary() || !other.home.IsPrimary()) return false;
    if (sharing == Sharing::kNone || other.home.IsKnownDead()) return false;
    return sharing == Sharing::kAnyNode || own.mapper.Place() == other.mapper.Place();
  }

  static bool MayMix(Zone own, Zone other, Mixing mixing) {
    return own == other || mixing == Mixing::kAlways || (mixing == Mixing::kLargeAmongSmall && other == Zone::kSmall);
  }

  // Pages spread from the middle, so each half must be able to hold the whole memory.
  // A heap that gets no addresses uses segments.
  [[gnu::cold]] cudaError_t ReserveAddresses(ContextHeap& heap) {
    constexpr std::size_t kMost = std::size_t{512} << 30U;
    if (capacity_ == 0) capacity_ = upstream_.Measure(heap.home).total;
    const std::size_t memory = std::min({capacity_.load(), upstream_.MaxTotalBytes(), kMost});
    cudaError_t error = heap.mapper.Open(upstream_.Kind(), heap.home.Device());
    if (error == cudaSuccess) error = PageMapper::Reserve(2 * memory, heap.addresses);
    heap.can_map = error == cudaSuccess;
    return MeansCannotMap(error) || error == cudaErrorMemoryAllocation ? cudaSuccess : error;
  }

  static void Close(const ContextHeap& heap) {
    if (heap.addresses) PageMapper::Unreserve(heap.addresses);
  }

  const Upstream& upstream_;
  std::mutex opening_mutex_;              // Comes before mutex_.
  std::atomic<std::size_t> capacity_{0};  // Written under opening_mutex_.
  BriefMutex mutex_;
  std::vector<Handle> heaps_;  // Guarded by mutex_.
  std::size_t peak_used_ = 0;  // Guarded by mutex_.
  std::uint64_t takes_ = 0;    // Guarded by mutex_.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
