// Who holds the live blocks. It tags each block with its label, call stack and time, and adds the tags up on request.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <new>
#include <string_view>
#include <utility>

#include "../base/call_stack.hpp"
#include "../cache/block_map.hpp"
#include "labels.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// The highest that one label's live bytes have been, on one device.
//
// A shared count of live bytes would have all threads write one cache line. So each thread has a share of the room
// below the peak: peak = live bytes + the room in all shares. An allocation takes room from its thread's share, and its
// free gives that back. Only a thread that lacks room comes here, to take the others' or else to raise the peak.
class LabelPeak {
 public:
  struct Value {
    std::size_t bytes = 0;
    bool is_exact = true;  // Otherwise it is an upper bound.
  };

  // May throw std::bad_alloc.
  PeakShare& AddShare(Holder& label) {
    const std::scoped_lock lock(mutex_);
    return shares_.Add(label);
  }

  void Charge(PeakShare& share, std::size_t bytes) {
    std::size_t room = share.room.load(std::memory_order_relaxed);
    while (room >= bytes) {
      if (share.room.compare_exchange_weak(room, room - bytes, std::memory_order_relaxed)) return;
    }
    GatherOrRaise(share, bytes);
  }

  Value Read() {
    const std::scoped_lock lock(mutex_);
    return peak_;
  }

  void Reset() {
    const std::scoped_lock lock(mutex_);
    shares_.ForEach([this](PeakShare& share) { peak_.bytes -= share.room.exchange(0); });
    peak_.is_exact = true;
  }

 private:
  // Threads that keep taking each other's room would slow each other down. Past this rate the peak is raised instead.
  static constexpr int kMostGathersInASecond = 1000;

  [[gnu::noinline]] void GatherOrRaise(PeakShare& share, std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    const std::int64_t second = CoarseNanoseconds() / 1'000'000'000;
    if (std::exchange(second_, second) != second) gathers_ = 0;
    const std::size_t own = share.room.exchange(0);
    std::size_t room = own;
    shares_.ForEach([&](PeakShare& other) {
      if (room >= bytes || other.room.load() == 0) return;
      if (gathers_ < kMostGathersInASecond) room += other.room.exchange(0);
      peak_.is_exact = peak_.is_exact && gathers_ < kMostGathersInASecond;
    });
    if (room != own) ++gathers_;
    peak_.bytes += SaturatingMinus(bytes, room);
    share.room += SaturatingMinus(room, bytes);
  }

  BriefMutex mutex_;
  AppendOnlyList<PeakShare> shares_;  // Written under mutex_.
  Value peak_;                        // Guarded by mutex_, as are the next two.
  std::int64_t second_ = 0;
  int gathers_ = 0;
};

// What some live blocks add up to.
struct Holding {
  std::size_t bytes = 0;
  std::size_t blocks = 0;
  std::int64_t oldest = Tag::kNoTime;

  void Add(const BlockView& block) {
    bytes += block.bytes;
    ++blocks;
    oldest = std::min(oldest, block.tag.time);
  }
};

// One label on one device, or one call stack under that label.
struct Holder {
  Holder(const Label* its_label, int its_device, const Frames& its_frames)
      : label(its_label), device(its_device), frames(its_frames) {}

  [[nodiscard]] bool IsStack() const { return frames[0] != nullptr; }

  const Label* const label;
  const int device;
  const Frames frames;  // A call stack's.
  LabelPeak peak;       // A label's.
  Holding sum;          // Guarded by Holders::census_mutex_.
};

// The greatest few of what it is offered, greatest first.
template <typename Item, std::size_t kMost>
struct Largest {
  std::array<Item, kMost> items{};
  std::size_t offered = 0;

  template <typename Less>
  [[gnu::noinline]] void Offer(Item item, Less is_less) {
    for (std::size_t place = 0; place < std::min(offered, kMost); ++place) {
      if (is_less(items[place], item)) std::swap(items[place], item);
    }
    if (offered++ < kMost) items[offered - 1] = item;
  }

  [[nodiscard]] const Item* begin() const { return items.data(); }  // NOLINT(readability-identifier-naming)
  [[nodiscard]] const Item* end() const {                           // NOLINT(readability-identifier-naming)
    return items.data() + std::min(offered, kMost);
  }
};

// The largest holders of one device's memory. It has a fixed size, so it can be had when the host has no memory left.
struct Census {
  struct Row {
    const Holder* holder = nullptr;  // Null for the blocks that have no label.
    Holding sum;
    LabelPeak::Value peak;

    [[nodiscard]] const char* Label() const { return PathOf(holder != nullptr ? holder->label : nullptr); }
  };

  Largest<Row, 20> labels;  // Empty if no block has ever had one.
  Largest<Row, 5> stacks;
  Largest<BlockView, 10> blocks;
};

template <typename = void>
class Holders {
 public:
  explicit Holders(bool keeps_stacks) : keeps_stacks_(keeps_stacks) {}

  // For a claimed block that a caller is about to get. With no host memory, the tag lacks what would have needed some.
  void TagBlock(Block& block, const void* caller) noexcept try {
    const Label* const label = CurrentLabel();
    const int device = block.device.load(std::memory_order_relaxed);
    block.tag.time = CoarseNanoseconds();
    if (label != nullptr) {
      PeakShare& share = ShareOf(label, device);
      share.label.peak.Charge(share, block.bytes);
      block.tag.share = &share;
    }
    if (Rarely(keeps_stacks_)) block.tag.stack = StackOf(label, device, caller);
  } catch (const std::bad_alloc&) {
    return;
  }

  [[gnu::cold]] void ResetPeaks() {
    all_.ForEach([](Holder& holder) { holder.peak.Reset(); });
  }

  // Allocates nothing. Blocks are read one at a time, so under load the sums are not of a single instant.
  [[gnu::cold]] Census TakeCensus(BlockMap& map, int device) {
    const std::scoped_lock lock(census_mutex_);
    Census census;
    Holding unlabelled;
    map.ForEachLive([&](const BlockView& block) {
      if (block.device != device) return;
      (block.tag.share != nullptr ? block.tag.share->label.sum : unlabelled).Add(block);
      if (block.tag.stack != nullptr) block.tag.stack->sum.Add(block);
      census.blocks.Offer(block, [](const BlockView& a, const BlockView& b) { return a.bytes < b.bytes; });
    });
    const auto is_less = [](const Census::Row& a, const Census::Row& b) {
      return a.sum.bytes != b.sum.bytes ? a.sum.bytes < b.sum.bytes : a.peak.bytes < b.peak.bytes;
    };
    all_.ForEach([&](Holder& holder) {
      if (holder.device != device) return;
      const Census::Row row{&holder, std::exchange(holder.sum, {}), holder.peak.Read()};
      if (!holder.IsStack()) census.labels.Offer(row, is_less);
      if (holder.IsStack() && row.sum.blocks != 0) census.stacks.Offer(row, is_less);
    });
    if (census.labels.offered != 0 && unlabelled.blocks != 0) census.labels.Offer({nullptr, unlabelled, {}}, is_less);
    return census;
  }

 private:
  struct alignas(kCacheLine) LastShare {
    std::atomic<PeakShare*> share{nullptr};
  };

  // An address has 48 bits. The lowest byte is left for a thread's slot.
  static std::uint64_t KeyFor(const Label* label, int device) {
    return (KeyOf(label) << 16U) | (std::uint64_t{static_cast<std::uint8_t>(device)} << 8U);
  }

  // A thread mostly allocates under the label that it used last.
  PeakShare& ShareOf(const Label* label, int device) {
    const std::uint8_t slot = ThreadSlot();
    PeakShare* const last = last_[slot].share.load(std::memory_order_acquire);
    const bool is_same = last != nullptr && last->label.label == label && last->label.device == device;
    return Usually(is_same) ? *last : ChangeShare(label, device, slot);
  }

  [[gnu::noinline]] PeakShare& ChangeShare(const Label* label, int device, std::uint8_t slot) {
    const std::uint64_t key = KeyFor(label, device) | slot;
    PeakShare* share = share_by_key_.Find(key);
    if (Rarely(share == nullptr)) share = &AddShare(FindOrAdd(label, device, {}), key);
    last_[slot].share.store(share, std::memory_order_release);
    return *share;
  }

  [[gnu::noinline, gnu::cold]] PeakShare& AddShare(Holder& label, std::uint64_t key) {
    const std::scoped_lock lock(mutex_);
    if (PeakShare* share = share_by_key_.Find(key)) return *share;
    share_by_key_.ReserveOne();
    PeakShare& share = label.peak.AddShare(label);
    share_by_key_.Insert(key, &share);
    return share;
  }

  [[gnu::noinline, gnu::cold]] Holder* StackOf(const Label* label, int device, const void* caller) {
    const Frames frames = ReadCallStack(caller);
    return frames[0] != nullptr ? &FindOrAdd(label, device, frames) : nullptr;
  }

  // Takes no lock unless the holder is new.
  [[gnu::noinline, gnu::cold]] Holder& FindOrAdd(const Label* label, int device, const Frames& frames) {
    const std::string_view bytes(reinterpret_cast<const char*>(frames.data()), sizeof(frames));
    std::uint64_t key = (std::hash<std::string_view>()(bytes) + KeyFor(label, device)) | 1U;
    const auto search = [&] {  // Leaves `key` at a free place if there is no such holder.
      for (;; key += 2) {
        Holder* found = by_hash_.Find(key);
        if (found == nullptr || (found->label == label && found->device == device && found->frames == frames))
          return found;
      }
    };
    if (Holder* holder = search()) return *holder;
    const std::scoped_lock lock(mutex_);
    if (Holder* holder = search()) return *holder;
    by_hash_.ReserveOne();
    Holder& holder = all_.Add(label, device, frames);
    by_hash_.Insert(key, &holder);
    return holder;
  }

  std::array<LastShare, kThreadSlots> last_;
  LookupTable<PeakShare*> share_by_key_;  // Written under mutex_, as are the next two.
  LookupTable<Holder*> by_hash_;
  AppendOnlyList<Holder> all_;
  const bool keeps_stacks_;
  std::mutex mutex_;
  std::mutex census_mutex_;
};

inline const char* LabelOf(const Tag& tag) { return PathOf(tag.share != nullptr ? tag.share->label.label : nullptr); }

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
