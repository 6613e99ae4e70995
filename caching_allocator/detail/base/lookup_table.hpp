// A hash table that readers search without writing to shared memory, so lookups scale with threads.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

#include "cache_line.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

inline std::uint64_t KeyOf(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

// Linear probing. Keys are not zero, and Value{} means absent. Writers must hold one lock of the owner's; readers none.
template <typename Value>
class alignas(kCacheLine) LookupTable {
 public:
  [[nodiscard]] Value Find(std::uint64_t key) const {
    for (;;) {
      const std::uint64_t version = version_.load();
      const Slots* slots = current_.load();
      if (slots == nullptr) return Value{};
      const Value value = slots->Read(key);
      if (version % 2 == 0 && version == version_.load()) return value;
      std::this_thread::yield();
    }
  }

  // After this, one Insert cannot throw.
  void ReserveOne() {
    const Slots* slots = current_.load();
    if (slots != nullptr && (size_ + 1) * 2 <= slots->slots.size()) return;
    constexpr unsigned kFirstBits = 6;
    auto larger = std::make_unique<Slots>(slots == nullptr ? kFirstBits : slots->bits + 1);
    if (slots != nullptr) {
      for (const Slot& slot : slots->slots) {
        if (slot.key.load() != 0) larger->slots[larger->Locate(slot.key.load())].Set(slot.key, slot.value);
      }
    }
    generations_.push_back(std::move(larger));
    current_.store(generations_.back().get());
  }

  // Replaces any value that the key has, and gives it.
  Value Insert(std::uint64_t key, Value value) {
    ReserveOne();
    Slots& slots = *current_.load();
    Slot& slot = slots.slots[slots.Locate(key)];
    if (slot.key.load() == 0) ++size_;
    const Value replaced = slot.value.load();
    slot.Set(key, value);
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
  void Erase(std::uint64_t key) {
    ++version_;
    current_.load()->Erase(key);
    ++version_;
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
    explicit Slots(unsigned size_bits) : bits(size_bits), mask((std::size_t{1} << size_bits) - 1), slots(mask + 1) {}

    // Two rounds of multiplication: one would leave addresses with a power-of-two stride in clusters.
    [[nodiscard]] std::size_t Home(std::uint64_t key) const {
      constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
      const std::uint64_t mixed = key * kGoldenRatio;
      return ((mixed ^ (mixed >> 32U)) * kGoldenRatio) >> (64 - bits);
    }

    // The key's slot, or the empty one where it belongs.
    [[nodiscard]] std::size_t Locate(std::uint64_t key) const {
      std::size_t index = Home(key);
      for (std::uint64_t found = 0; (found = slots[index].key.load()) != 0 && found != key;) index = (index + 1) & mask;
      return index;
    }

    [[nodiscard]] Value Read(std::uint64_t key) const {
      for (std::size_t index = Home(key);; index = (index + 1) & mask) {
        const Slot& slot = slots[index];
        const std::uint64_t found = slot.key.load();
        if (found == 0) return Value{};
        if (found == key) return slot.value.load();
      }
    }

    // Moves later entries back over the hole, so that deletions never lengthen a search.
    void Erase(std::uint64_t key) {
      std::size_t hole = Locate(key);
      for (std::size_t index = (hole + 1) & mask; slots[index].key.load() != 0; index = (index + 1) & mask) {
        const std::size_t displacement = (index - Home(slots[index].key.load())) & mask;
        if (displacement < ((index - hole) & mask)) continue;
        slots[hole].Set(slots[index].key, slots[index].value);
        hole = index;
      }
      slots[hole].Set(0, Value{});
    }

    const unsigned bits;
    const std::size_t mask;
    std::vector<Slot> slots;
  };

  std::atomic<std::uint64_t> version_{0};  // Odd while an erase moves entries; a reader that overlaps one starts again.
  std::atomic<Slots*> current_{nullptr};
  // Guarded by the writers' lock. Outgrown arrays stay, as readers may be in them; together they are below the current.
  alignas(kCacheLine) std::vector<std::unique_ptr<Slots>> generations_;
  std::size_t size_ = 0;  // Guarded by the writers' lock.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
