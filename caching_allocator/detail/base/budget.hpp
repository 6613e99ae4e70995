#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "../../version.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Whether a caller may take the bytes that a Budget has set aside.
enum class Aside : std::uint8_t { kLeave, kUse };

// A number of bytes that threads take from and give back to, without ever taking more than the limit.
class Budget {
 public:
  explicit Budget(std::size_t limit) : limit_(limit) {}

  [[nodiscard]] std::size_t Limit() const { return limit_.load(); }
  [[nodiscard]] std::size_t Taken() const { return taken_.load(); }
  // Zero also if the limit has been lowered below what is taken.
  [[nodiscard]] std::size_t Room() const {
    const std::size_t limit = Limit();
    return limit - std::min(limit, Taken());
  }
  [[nodiscard]] bool HasRoomFor(std::size_t bytes) const { return Taken() + bytes <= Limit(); }

  void SetLimit(std::size_t limit) { limit_.store(limit); }

  void SetAside(std::size_t bytes) { set_aside_.store(bytes); }

  bool TryTake(std::size_t bytes, Aside aside = Aside::kLeave) {
    const std::size_t left = aside == Aside::kLeave ? set_aside_.load() : 0;
    std::size_t taken = taken_.load();
    while (taken + bytes + left <= Limit()) {
      if (taken_.compare_exchange_weak(taken, taken + bytes)) return true;
    }
    return false;
  }

  void Give(std::size_t bytes) {
    if (bytes != 0) taken_ -= bytes;
  }

 private:
  std::atomic<std::size_t> limit_;
  std::atomic<std::size_t> taken_{0};
  std::atomic<std::size_t> set_aside_{0};
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
