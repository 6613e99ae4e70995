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
  PageMapper mapper;  // Set before other threads can see the heap.
  // These two are guarded by the mutex of Heaps.
  Heap books;
  bool can_map = false;
  std::size_t runs_added = 0;  // Of addresses. Written under both mutexes of Heaps.
};

// Any method that is not noexcept may throw std::bad_alloc, and then has taken nothing.
class Heaps {
 public:
  using Lock = std::unique_lock<BriefMutex>;
  using Handle = std::shared_ptr<ContextHeap>;

  Heaps(const Upstream& upstream, bool may_map) : upstream_(upstream), may_map_(may_map) {}

  Piece Take(const Context& home, std::size_t bytes, Sharing sharing) {
    const Lock lock(mutex_);
    const Handle* own = Find(home, ZoneOf(bytes));
    return own != nullptr ? Take(lock, **own, bytes, sharing, Mixing::kNever) : Piece{};
  }

  // The spans are of that context's large zone. See Heap::TakeWith.
  Span TakeWith(const Context& home, const LentSpans& lent, std::size_t bytes) {
    const Lock lock(mutex_);
    const Span span = (*Find(home, Zone::kLarge))->books.TakeWith(lent, bytes);
    if (span) CountTake(lock, bytes);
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
    return Sum([](const Heap& heap) { return heap.Free().Bytes(); });
  }

  [[nodiscard]] std::size_t KeptBytes() noexcept {
    return Sum([](const Heap& heap) { return heap.KeptBytes(); });
  }

  [[nodiscard]] std::size_t IdlePageBytes(MayWait may_wait = MayWait::kYes) noexcept {
    return Sum([may_wait](const Heap& heap) { return heap.IdlePageBytes(may_wait); });
  }

  template <typename Visit>
  void ForEach(Visit visit) noexcept {
    const Lock lock(mutex_);
    for (const Handle& heap : heaps_) visit(*heap);
  }

  void AddCounters(MemoryStatistics& statistics) noexcept {
    const Lock lock(mutex_);
    for (const Handle& heap : heaps_) {
      statistics.heap_free_bytes += heap->books.Free().Bytes();
      statistics.kept_bytes += heap->books.KeptBytes();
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
    if (capacity_ == 0) capacity_ = upstream_.Measure(home).total;
    const cudaError_t error = may_map_ ? heap->mapper.Open(upstream_.Kind(), home.Device()) : cudaErrorNotSupported;
    if (error != cudaSuccess && !MeansCannotMap(error)) return error;
    heap->can_map = error == cudaSuccess;
    const Lock lock(mutex_);
    heaps_.push_back(heap);
    return cudaSuccess;
  }

  // Gives a heap more addresses, with room for a page of that size. False if it cannot have them.
  // `runs_added` is the heap's count when the caller found no room.
  [[gnu::cold]] bool Extend(ContextHeap& heap, std::size_t runs_added, std::size_t bytes) {
    const std::scoped_lock opening(opening_mutex_);
    if (heap.runs_added != runs_added) return true;
    for (Lock lock(mutex_); const Span unused = heap.books.TakeUnusedAddresses(); lock.lock()) {
      lock.unlock();
      PageMapper::Unreserve(unused);
    }
    const std::vector<Span>& runs = heap.books.Addresses();  // It changes only under both mutexes.
    const std::size_t wanted = NextAddresses(heap.zone, runs.empty() ? 0 : runs.back().bytes, bytes);
    Span addresses;
    if (wanted == 0 || PageMapper::Reserve(wanted, addresses) != cudaSuccess) return false;
    try {
      const Lock lock(mutex_);
      heap.books.AddAddresses(addresses);
      ++heap.runs_added;
    } catch (const std::bad_alloc&) {
      PageMapper::Unreserve(addresses);
      throw;
    }
    return true;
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
      if (&heap == &own || !MayShare(own, heap, sharing) || !MayMix(own.zone, heap, mixing)) continue;
      const bool is_stray = own.zone == Zone::kSmall && heap.zone == Zone::kLarge;
      piece = {&heap.home, is_stray ? heap.books.TakeAtTop(bytes) : heap.books.Take(bytes), heap.zone};
    }
    if (piece.span) CountTake(held, bytes);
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

  // Takes earn moves: see GrowthPolicy::Target. The GPU needs as long to touch a huge block as the driver to move it,
  // so such a take counts once for each of its least pages.
  void CountTake(const Lock& held, std::size_t bytes) {
    constexpr std::size_t kHugeBlock = std::size_t{256} << 20U;
    peak_used_ = PeakUsed(held, 0);
    takes_ += bytes > kHugeBlock ? bytes / kLeastPage : 1;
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

  // What Reserve keeps must serve any size.
  static bool MayMix(Zone own, const ContextHeap& other, Mixing mixing) {
    if (own == other.zone || other.books.KeptBytes() != 0) return true;
    return mixing == Mixing::kAlways || (mixing == Mixing::kLargeAmongSmall && other.zone == Zone::kSmall);
  }

  // The size of a heap's next run of addresses, or zero if either half of the last can hold the whole memory.
  // Free ranges do not merge across runs, so each is eight times the last. Under `ulimit -v` none takes more than a
  // 32nd of the limit, unless one page needs it.
  [[nodiscard]] std::size_t NextAddresses(Zone zone, std::size_t last, std::size_t page) const {
    constexpr std::size_t kGiB = std::size_t{1} << 30U;
    const std::size_t enough = Heap::AddressesFor(std::min({capacity_.load(), upstream_.MaxTotalBytes(), 4096 * kGiB}));
    const std::size_t usual = std::max({8 * last, 8 * page, zone == Zone::kSmall ? kGiB : 2 * kGiB});
    const std::size_t modest = RoundUp(std::min({usual, enough, AddressLimit() / 32}), kLeastPage);
    return last < enough ? std::max(modest, Heap::AddressesFor(page)) : 0;
  }

  template <typename Measure>
  std::size_t Sum(Measure measure) noexcept {
    std::size_t bytes = 0;
    ForEach([&](const ContextHeap& heap) { bytes += measure(heap.books); });
    return bytes;
  }

  static void Close(const ContextHeap& heap) {
    for (const Span addresses : heap.books.Addresses()) PageMapper::Unreserve(addresses);
  }

  const Upstream& upstream_;
  const bool may_map_;
  std::mutex opening_mutex_;              // Comes before mutex_.
  std::atomic<std::size_t> capacity_{0};  // Written under opening_mutex_.
  BriefMutex mutex_;
  std::vector<Handle> heaps_;  // Guarded by mutex_.
  std::size_t peak_used_ = 0;  // Guarded by mutex_.
  std::uint64_t takes_ = 0;    // Guarded by mutex_.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
