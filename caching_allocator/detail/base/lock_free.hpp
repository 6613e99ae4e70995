// Small things that threads share without a lock, and the hints that keep warm calls quick.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "../../version.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Objects that different threads write are aligned to this, so that they never share a cache line.
inline constexpr std::size_t kCacheLine = 64;

// These two say which way a warm call goes. Left to guess, the compiler makes it jump at every other test.
inline bool Usually(bool condition) { return __builtin_expect(static_cast<long>(condition), 1) != 0; }
inline bool Rarely(bool condition) { return __builtin_expect(static_cast<long>(condition), 0) != 0; }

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

  void SetAside(std::size_t bytes) {
    if (set_aside_.load() != bytes) set_aside_.store(bytes);  // A store would take the line from every other core.
  }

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

// A count that threads raise and lower, and the highest that it has been.
class PeakedCount {
 public:
  [[nodiscard]] std::size_t Now() const { return now_.load(); }
  [[nodiscard]] std::size_t Peak() const { return peak_.load(); }

  void Add(std::size_t amount) { RaisePeak(now_ += amount); }
  void Subtract(std::size_t amount) { now_ -= amount; }

  void ResetPeak() {
    peak_.store(Now());
    RaisePeak(Now());  // The store may have overwritten another thread's.
  }

 private:
  void RaisePeak(std::size_t count) {
    std::size_t peak = peak_.load();
    while (peak < count && !peak_.compare_exchange_weak(peak, count)) {
    }
  }

  std::atomic<std::size_t> now_{0};
  std::atomic<std::size_t> peak_{0};
};

// Owns items that are never removed. Add needs a lock of the owner's; the searches need none.
template <typename Item>
class AppendOnlyList {
 public:
  AppendOnlyList() = default;
  AppendOnlyList(const AppendOnlyList&) = delete;
  AppendOnlyList& operator=(const AppendOnlyList&) = delete;
  ~AppendOnlyList() {
    for (Node* node = newest_.load(); node != nullptr;) delete std::exchange(node, node->older);
  }

  // May throw std::bad_alloc.
  template <typename... Arguments>
  Item& Add(Arguments&&... arguments) {
    newest_.store(new Node{Item(std::forward<Arguments>(arguments)...), newest_.load()});
    return newest_.load()->item;
  }

  // The newest item that the predicate accepts, or null.
  template <typename Predicate>
  Item* FindIf(Predicate accepts) const {
    Node* node = newest_.load();
    while (node != nullptr && !accepts(node->item)) node = node->older;
    return node != nullptr ? &node->item : nullptr;
  }

  template <typename Visit>
  void ForEach(Visit visit) const {
    for (Node* node = newest_.load(); node != nullptr; node = node->older) visit(node->item);
  }

 private:
  struct Node {
    Item item;
    Node* older;
  };

  std::atomic<Node*> newest_{nullptr};  // Written under the owner's lock.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
