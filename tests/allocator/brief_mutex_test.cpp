// The mutex of the stream caches.
#include <catch2/catch_test_macros.hpp>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

#include "caching_allocator/detail/base/brief_mutex.hpp"

namespace allocator_test {

TEST_CASE("The mutex excludes, and wakes every sleeper, when threads outnumber cores", "[mutex]") {
  caching_allocator::detail::BriefMutex mutex;
  constexpr int kThreads = 64;
  constexpr int kRounds = 500;
  int count = 0;
  std::vector<std::thread> threads(kThreads);
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int round = 0; round < kRounds; ++round) {
        const std::scoped_lock lock(mutex);
        const int before = count;
        if (round % 50 == 0) std::this_thread::yield();
        count = before + 1;
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(count == kThreads * kRounds);
}

TEST_CASE("Trying the mutex gives up while another thread holds it", "[mutex]") {
  caching_allocator::detail::BriefMutex mutex;
  const auto try_elsewhere = [&mutex] {
    return std::async(std::launch::async, [&] { return std::unique_lock(mutex, std::try_to_lock).owns_lock(); }).get();
  };
  CHECK(try_elsewhere());
  const std::scoped_lock lock(mutex);
  CHECK_FALSE(try_elsewhere());
}

}  // namespace allocator_test
