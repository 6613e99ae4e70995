// The heaps of one domain, one for each context and zone, and the mutex over their books. It is never held during a
// driver call. Every range in them is idle.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

#include "../base/brief_mutex.hpp"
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

// How far a request may look beyond its own heap.
enum class Reach : std::uint8_t {
  kNear,         // Pinned memory of the same NUMA node, and the other zone where pages cannot move cheaply.
  kAvoidGrowth,  // Also the small blocks' zone, where a large block does little harm.
  kAny,          // Whatever may serve it.
};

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

  Piece Take(const Context& home, std::size_t bytes) {
    const Lock lock(mutex_);
    const Handle* own = Find(home, ZoneOf(bytes));
    return own != nullptr ? Take(lock, **own, bytes, Reach::kNear) : Piece{};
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
      statistics.idle_page_bytes += heap->books.IdlePageBytes();
      statistics.largest_free_range = std::max(statistics.largest_free_range, heap->books.Free().Largest());
    }
  }

  // --- Opening and closing.

  // Makes the heap if need be.
  cudaError_t Open(Context& home, Zone zone, Handle& heap) {
    if ((heap = FindLocking(home, zone))) return cudaSuccess;
    const std::scoped_lock opening(opening_mutex_);
    if ((heap = FindLocking(home, zone))) return cudaSuccess;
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

  Piece Take(const Lock& held, ContextHeap& own, std::size_t bytes, Reach reach) noexcept {
    Piece piece{&own.home, own.books.Take(bytes), own.zone};
    for (auto other = heaps_.begin(); !piece.span && other != heaps_.end(); ++other) {
      if (MayBorrow(own, **other, reach)) piece = {&(*other)->home, (*other)->books.Take(bytes), (*other)->zone};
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

  [[nodiscard]] bool MayBorrow(const ContextHeap& own, const ContextHeap& other, Reach reach) const {
    const MemoryKind kind = upstream_.Kind();
    // As between the blocks of an arena: only primaries share, and only pinned memory.
    const bool is_shared =
        &own.home == &other.home || (kind.IsPortable() && own.home.IsPrimary() && other.home.IsPrimary());
    if (&own == &other || !is_shared || other.home.IsKnownDead()) return false;
    if (reach == Reach::kAny) return true;
    if (own.mapper.Place() != other.mapper.Place()) return false;
    return !own.can_map || !kind.CanSpanPages() || (reach == Reach::kAvoidGrowth && other.zone == Zone::kSmall);
  }

  // Addresses cost nothing, and plenty of them leave room for pages to move. A heap that gets none uses segments.
  cudaError_t ReserveAddresses(ContextHeap& heap) {
    constexpr std::size_t kGiB = std::size_t{1} << 30U;
    cudaError_t error = heap.mapper.Open(upstream_.Kind(), heap.home.Device());
    if (error == cudaSuccess) {
      if (capacity_ == 0) capacity_ = upstream_.Measure(heap.home).total;
      const std::size_t most = std::min({capacity_, upstream_.HardLimit().Limit(), 256 * kGiB});
      std::size_t bytes = RoundUp(4 * most, kGiB);
      // A sanitizer, or a limit on the process, may leave fewer.
      do {
        error = PageMapper::Reserve(bytes, heap.addresses);
      } while (error == cudaErrorMemoryAllocation && (bytes = RoundDown(bytes / 2, kGiB)) != 0);
    }
    heap.can_map = error == cudaSuccess;
    return MeansCannotMap(error) || error == cudaErrorMemoryAllocation ? cudaSuccess : error;
  }

  static void Close(const ContextHeap& heap) {
    if (heap.addresses) PageMapper::Unreserve(heap.addresses);
  }

  const Upstream& upstream_;
  std::mutex opening_mutex_;  // Comes before mutex_.
  std::size_t capacity_ = 0;  // Guarded by opening_mutex_. Of the whole memory, once it has been asked.
  BriefMutex mutex_;
  std::vector<Handle> heaps_;  // Guarded by mutex_.
  std::size_t peak_used_ = 0;  // Guarded by mutex_.
  std::uint64_t takes_ = 0;    // Guarded by mutex_.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
