// Finds the few members of a large set that have some property, without looking at the others and without a lock.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <vector>

#include "lock_free.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// One bit for each of 512 members.
struct alignas(kCacheLine) DirectoryRow {
  static constexpr std::size_t kWords = 8;
  std::array<std::atomic<std::uint64_t>, kWords> words{};
};

// One member's bit in each row. Its changes must be made under one lock of the member's.
class Listing {
 public:
  Listing(DirectoryRow* rows, std::size_t index)
      : rows_(rows), word_(index / 64), bit_(std::uint64_t{1} << (index % 64)) {}

  // The bits of the older members in the same word.
  [[nodiscard]] std::uint64_t OlderBits() const { return bit_ - 1; }

  [[nodiscard]] bool IsIn(std::size_t row) const { return (Word(row).load(std::memory_order_relaxed) & bit_) != 0; }

  // Each writes to shared memory only if the bit changes.
  void Add(std::size_t row) {
    if (Rarely(!IsIn(row))) Word(row) |= bit_;
  }
  void Remove(std::size_t row) {
    if (IsIn(row)) Word(row) &= ~bit_;
  }

 private:
  [[nodiscard]] std::atomic<std::uint64_t>& Word(std::size_t row) const { return rows_[row].words[word_]; }

  DirectoryRow* rows_;
  std::size_t word_;
  std::uint64_t bit_;
};

// Owns the members, which are never removed. Emplace needs a lock of the owner's; the searches none.
template <typename Member>
class Directory {
 public:
  explicit Directory(std::size_t rows) : rows_(rows) {}

  [[nodiscard]] std::size_t Size() const { return members_.size(); }

  // The member's constructor gets its Listing first. If it throws, no member has been added.
  template <typename... Arguments>
  Member& Emplace(Arguments&... arguments) {
    if (members_.size() == pages_.size() * kPageSize) newest_.store(&pages_.emplace_back(rows_, newest_.load()));
    Page& page = pages_.back();
    const std::size_t index = members_.size() % kPageSize;
    return *(page.members[index] = &members_.emplace_back(Listing(page.rows.data(), index), arguments...));
  }

  // Offers the members in a row to the predicate, newest first, until it accepts one. In each word, the bits of `first`
  // come before the others.
  template <typename Predicate>
  bool AnyIn(std::size_t row, Predicate accepts, std::uint64_t first = 0) const {
    for (const Page* page = newest_.load(); page != nullptr; page = page->older) {
      for (std::size_t word = DirectoryRow::kWords; word-- > 0;) {
        for (std::uint64_t bits = page->rows[row].words[word].load(); bits != 0;) {
          const auto next = static_cast<std::size_t>(63 - __builtin_clzll((bits & first) != 0 ? bits & first : bits));
          if (accepts(*page->members[word * 64 + next])) return true;
          bits ^= std::uint64_t{1} << next;
        }
      }
    }
    return false;
  }

  template <typename Visit>
  void ForEachIn(std::size_t row, Visit visit) const {
    AnyIn(row, [&visit](Member& member) {
      visit(member);
      return false;
    });
  }

 private:
  static constexpr std::size_t kPageSize = DirectoryRow::kWords * 64;

  struct Page {
    Page(std::size_t row_count, const Page* older_page) : rows(row_count), older(older_page) {}

    std::vector<DirectoryRow> rows;
    const Page* const older;
    std::array<Member*, kPageSize> members{};  // Each is written before the member can add itself to a row.
  };

  const std::size_t rows_;
  std::atomic<const Page*> newest_{nullptr};  // Written under the owner's lock.
  std::list<Page> pages_;                     // Guarded by the owner's lock.
  std::list<Member> members_;                 // Guarded by the owner's lock.
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
