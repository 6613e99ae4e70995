#pragma once

#include <atomic>
#include <thread>
#include <vector>

#include "tests/allocator/fixtures.hpp"

namespace allocator_test {

/// Threads that allocate and free under labels of their own, until this object ends.
class Churn {
 public:
  Churn(const Cache& cache, bool releases) {
    for (const char* name : {"left", "right"}) {
      threads_.emplace_back([this, &cache, releases, name] {
        const Stream stream;
        const caching_allocator::ScopedLabel label(name);
        for (void* block = nullptr; !is_over_; ++rounds_) {
          if (cache.TryAllocate(&block, *name == 'l' ? 256 : 512, stream) != cudaSuccess) ++failures;
          if (cache.TryFree(block) != cudaSuccess || (releases && cache->FreeAllCached() != cudaSuccess)) ++failures;
        }
      });
    }
  }
  Churn(const Churn&) = delete;
  Churn& operator=(const Churn&) = delete;
  ~Churn() { Stop(); }

  [[nodiscard]] int Rounds() const { return rounds_; }

  void Stop() {
    is_over_ = true;
    for (std::thread& thread : threads_) thread.join();
    threads_.clear();
  }

  std::atomic<int> failures{0};

 private:
  std::atomic<bool> is_over_{false};
  std::atomic<int> rounds_{0};
  std::vector<std::thread> threads_;
};

}  // namespace allocator_test
