#pragma once

#include <array>
#include <cstddef>
#include <mutex>
#include <optional>
#include <utility>

namespace stress {

/// Passes things between threads: each leaves one in a slot, and takes what was there.
template <typename T, std::size_t kSlots>
class Exchange {
 public:
  std::optional<T> Swap(std::size_t slot_number, std::optional<T> item) {
    Slot& slot = slots_[slot_number % kSlots];
    const std::scoped_lock lock(slot.mutex);
    return std::exchange(slot.item, std::move(item));
  }

  template <typename Consume>
  void Drain(const Consume& consume) {
    for (std::size_t slot = 0; slot < kSlots; ++slot) {
      if (std::optional<T> item = Swap(slot, std::nullopt)) consume(*item);
    }
  }

 private:
  struct alignas(64) Slot {
    std::mutex mutex;
    std::optional<T> item;  // Guarded by mutex.
  };
  std::array<Slot, kSlots> slots_;
};

}  // namespace stress
