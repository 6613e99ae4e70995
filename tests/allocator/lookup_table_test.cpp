// The table takes no lock and makes no CUDA call, so the enumerated schedules never interleave inside it.
#include "caching_allocator/detail/base/lookup_table.hpp"

#include <atomic>
#include <catch2/catch_get_random_seed.hpp>
#include <catch2/catch_test_macros.hpp>
#include <cstdint>
#include <future>
#include <map>
#include <random>

namespace allocator_test {
namespace {

using Table = caching_allocator::detail::LookupTable<std::uint64_t>;

/// Keeps a window of keys in the table, each its own value. Erasing the oldest moves newer ones that had collided.
class SlidingWindow {
 public:
  static constexpr std::uint64_t kWidth = 30;  // Nearly all that the smallest array takes, for many collisions.

  SlidingWindow() {
    for (std::uint64_t key = 1; key <= kWidth; ++key) table_.Insert(key, key);
  }

  void Slide() {
    const std::uint64_t key = oldest_++;
    table_.Erase(key);
    table_.Insert(key + kWidth, key + kWidth);
  }

  /// Only a key that may have left the window during the search may be missing, and none may have another's value.
  [[nodiscard]] bool IsFoundRightly(std::uint64_t offset) const {
    const std::uint64_t key = oldest_ + (offset % (kWidth - 1));
    const std::uint64_t value = table_.Find(key);
    return value == key || (value == 0 && key < oldest_);
  }

 private:
  Table table_;
  std::atomic<std::uint64_t> oldest_{1};
};

TEST_CASE("A lookup is right while erases move its entry", "[lookup]") {
  SlidingWindow window;
  std::atomic<bool> done{false};
  std::promise<void> reading;
  auto wrong = std::async(std::launch::async, [&] {
    reading.set_value();
    int count = 0;
    for (std::uint64_t offset = 0; !done; ++offset) count += window.IsFoundRightly(offset) ? 0 : 1;
    return count;
  });
  reading.get_future().wait();
  for (int slide = 0; slide < 300'000; ++slide) window.Slide();
  done = true;
  CHECK(wrong.get() == 0);
}

TEST_CASE("A lookup is right while the table grows", "[lookup]") {
  constexpr std::uint64_t kKeys = 100'000;
  Table table;
  table.Insert(1, 1);
  std::atomic<std::uint64_t> newest{1};
  std::promise<void> reading;
  auto wrong = std::async(std::launch::async, [&] {
    reading.set_value();
    int count = 0;
    for (std::uint64_t key = 0; key != kKeys;) {
      key = newest;
      count += table.Find(key) == key && table.Find(1) == 1 ? 0 : 1;
    }
    return count;
  });
  reading.get_future().wait();
  for (std::uint64_t key = 2; key <= kKeys; newest = key++) table.Insert(key, key);
  CHECK(wrong.get() == 0);
}

TEST_CASE("The table keeps the inserts and erases that come while it grows", "[lookup]") {
  Table table;
  std::map<std::uint64_t, std::uint64_t> expected;
  std::mt19937_64 random(Catch::getSeed());
  constexpr std::uint64_t kKeys = 60'000;
  for (std::uint64_t step = 1; step <= kKeys; ++step) {
    const std::uint64_t key = 1 + (random() % step);
    table.Insert(key, expected[key] = step);
    const std::uint64_t other = 1 + (random() % step);
    if (expected.erase(other) != 0) table.Erase(other);
  }
  int wrong = 0;
  for (std::uint64_t key = 1; key <= kKeys; ++key) wrong += table.Find(key) == expected[key] ? 0 : 1;
  CHECK(wrong == 0);
}

}  // namespace
}  // namespace allocator_test
