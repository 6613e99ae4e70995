// One copy of CUB's allocator, behind an interface so that the tests are compiled once for all copies.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <future>
#include <memory>
#include <utility>

namespace patch_tests {

bool HasRacePatch();
bool HasFollowUps();

class Cub {
 public:
  static constexpr int kCurrentDevice = -1;

  explicit Cub(unsigned bin_growth = 2, unsigned min_bin = 8, unsigned max_bin = 12);
  ~Cub();
  Cub(const Cub&) = delete;
  Cub& operator=(const Cub&) = delete;

  cudaError_t Allocate(int device, void** block, std::size_t bytes, cudaStream_t stream);
  cudaError_t Free(void* block, int device = kCurrentDevice);

  /// Whether another thread would have to wait for the allocator's mutex now.
  bool IsLocked();
  std::size_t CachedBlocks() const;
  std::size_t LiveBlocks() const;
  /// Idle and live together, by the allocator's own counters.
  std::size_t CountedBytes(int device);

 private:
  struct Allocator;
  std::unique_ptr<Allocator> allocator_;
};

template <typename Function>
auto OnAnotherThread(Function function) {
  return std::async(std::launch::async, std::move(function)).get();
}

}  // namespace patch_tests
