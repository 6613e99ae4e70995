// A hash table that readers search without writing to shared memory, so lookups scale with threads.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>
#include <thread>
#include <utility>

#include "lock_free.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

inline std::uint64_t KeyOf(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

// Linear probing. Keys are not zero, and Value{} means absent. Writers must hold one lock of the owner's; readers none.
//
// No one call rehashes the table. Once it is half full, writers keep a larger array up to date as well, and each insert
// copies a few more slots to it. Readers change over when it is complete.
template <typename Value>
class alignas(kCacheLine) LookupTable {
 public:
  [[nodiscard]] Value Find(std::uint64_t key) const {
    Value value{};
    return Usually(TryFind(key, value)) ? value : FindAfterErase(key);
  }

  // After this, one Insert cannot throw.
  void ReserveOne() {
    const Slots* slots = current_.load();
    if (larger_ != nullptr || (slots != nullptr && (size_ + 1) * 2 <= slots->Count())) return;
    constexpr unsigned kFirstBits = 6;
    auto made = std::make_unique<Slots>(slots == nullptr ? kFirstBits : slots->Bits() + 1);
    made->older = std::exchange(newest_, nullptr);
    newest_ = std::move(made);
    if (slots == nullptr) return current_.store(newest_.get());
    larger_ = newest_.get();
    copied_ = 0;
  }

  // Replaces any value that the key has, and gives it.
  Value Insert(std::uint64_t key, Value value) {
    ReserveOne();
    Slot& slot = current_.load()->Locate(key);
    if (slot.key.load() == 0) ++size_;
    const Value replaced = slot.value.load();
    slot.Set(key, value);
    if (larger_ != nullptr) {
      CopyToLarger(slot);
      CopySomeToLarger();
    }
    return replaced;
  }

  // Needs the writers' lock.
  template <typename Visit>
  void ForEach(Visit visit) const {
    const Slots* slots = current_.load();
    for (std::size_t index = 0; slots != nullptr && index <= slots->mask; ++index) {
      const Slot& slot = slots->slots[index];
      if (slot.key.load() != 0) visit(slot.key.load(), slot.value.load());
    }
  }

  // The key must be present.
  [[gnu::noinline]] void Erase(std::uint64_t key) {
    ++version_;
    current_.load()->Erase(key, [this](const Slot& moved) { CopyToLarger(moved); });  // It may pass copied_.
    ++version_;
    if (larger_ != nullptr) larger_->Erase(key, [](const Slot&) {});
    --size_;
  }

 private:
  struct Slot {
    std::atomic<std::uint64_t> key{0};
    std::atomic<Value> value{};

    // The value goes first: a reader that sees the key sees its value.
    void Set(std::uint64_t new_key, Value new_value) {
      value.store(new_value);
      key.store(new_key);
    }
  };

  struct Slots {
    // A large array from calloc is not written to, so the system gives it its pages only as they are used.
    explicit Slots(unsigned bits)
        : shift(64 - bits),
          mask((std::size_t{1} << bits) - 1),
          slots(static_cast<Slot*>(std::calloc(Count(), sizeof(Slot)))) {
      if (slots == nullptr) throw std::bad_alloc();
    }
    Slots(const Slots&) = delete;
    Slots& operator=(const Slots&) = delete;
    ~Slots() { std::free(slots); }

    [[nodiscard]] unsigned Bits() const { return 64 - shift; }
    [[nodiscard]] std::size_t Count() const { return mask + 1; }

    // The multiplication alone would leave addresses with some strides in clusters.
    [[nodiscard]] std::size_t Home(std::uint64_t key) const {
      constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
      return ((key ^ (key >> 9U)) * kGoldenRatio) >> shift;
    }

    // The key's slot, or the empty one where it belongs.
    [[nodiscard]] Slot& Locate(std::uint64_t key) const {
      std::size_t index = Home(key);
      for (std::uint64_t found = 0; (found = slots[index].key.load()) != 0 && found != key;) index = (index + 1) & mask;
      return slots[index];
    }

    [[nodiscard]] Value Read(std::uint64_t key) const {
      for (std::size_t index = Home(key);; index = (index + 1) & mask) {
        const Slot& slot = slots[index];
        const std::uint64_t found = slot.key.load();
        if (Usually(found == key)) return slot.value.load();
        if (found == 0) return Value{};
      }
    }

    // Moves later entries back over the hole, so that deletions never lengthen a search.
    template <typename OnMove>
    void Erase(std::uint64_t key, OnMove on_move) {
      auto hole = static_cast<std::size_t>(&Locate(key) - slots);
      if (slots[hole].key.load() == 0) return;
      for (std::size_t index = (hole + 1) & mask; slots[index].key.load() != 0; index = (index + 1) & mask) {
        const std::size_t displacement = (index - Home(slots[index].key.load())) & mask;
        if (displacement < ((index - hole) & mask)) continue;
        slots[hole].Set(slots[index].key, slots[index].value);
        on_move(slots[hole]);
        hole = index;
      }
      slots[hole].Set(0, Value{});
    }

    const unsigned shift;
    const std::size_t mask;
    Slot* const slots;
    std::unique_ptr<Slots> older;
  };

  // False if an erase was moving entries meanwhile.
  bool TryFind(std::uint64_t key, Value& value) const {
    const std::uint64_t version = version_.load();
    const Slots* slots = current_.load();
    if (Rarely(slots == nullptr)) return true;
    value = slots->Read(key);
    return Usually(version % 2 == 0) && Usually(version == version_.load());
  }

  [[nodiscard, gnu::noinline]] Value FindAfterErase(std::uint64_t key) const {
    Value value{};
    while (!TryFind(key, value)) std::this_thread::yield();
    return value;
  }

  void CopyToLarger(const Slot& slot) {
    if (larger_ != nullptr && slot.key.load() != 0) larger_->Locate(slot.key).Set(slot.key, slot.value);
  }

  void CopySomeToLarger() {
    constexpr std::size_t kSlotsAtATime = 32;  // Divides every array's size.
    const Slots& slots = *current_.load();
    for (const std::size_t end = copied_ + kSlotsAtATime; copied_ < end; ++copied_) CopyToLarger(slots.slots[copied_]);
    if (copied_ == slots.Count()) current_.store(std::exchange(larger_, nullptr));
  }

  std::atomic<std::uint64_t> version_{0};  // Odd while an erase moves entries; a reader that overlaps one starts again.
  std::atomic<Slots*> current_{nullptr};
  // Guarded by the writers' lock. Outgrown arrays stay, as readers may be in them; together they are below the current.
  alignas(kCacheLine) std::unique_ptr<Slots> newest_;
  std::size_t size_ = 0;     // Guarded by the writers' lock.
  Slots* larger_ = nullptr;  // Guarded by the writers' lock. Null unless the table is growing.
  std::size_t copied_ = 0;   // Guarded by the writers' lock. The slots below this one are all in larger_.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
