// What the heap's tests share.
#pragma once

#include <cstdint>

#include "stress/runtime/mapping.hpp"
#include "tests/allocator/fixtures.hpp"

namespace allocator_test {

using caching_allocator::HeapOptions;

/// Until its end, the driver maps only what it is told that it can.
class Mapping {
 public:
  explicit Mapping(harness::MappingSupport support) : works_(support == harness::MappingSupport::kFull) {
    harness::LimitMapping(support);
  }
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping() { harness::LimitMapping(harness::MappingSupport::kFull); }

  [[nodiscard]] bool Works() const { return works_; }

 private:
  bool works_;
};

#define WITH_AND_WITHOUT_MAPPING GENERATE(harness::MappingSupport::kFull, harness::MappingSupport::kNone)

struct Bytes {
  const void* start = nullptr;
  std::size_t count = 0;

  [[nodiscard]] std::uintptr_t First() const { return reinterpret_cast<std::uintptr_t>(start); }
  [[nodiscard]] bool Overlaps(Bytes other) const {
    return First() < other.First() + other.count && other.First() < First() + count;
  }
  [[nodiscard]] bool Contains(Bytes other) const {
    return First() <= other.First() && other.First() + other.count <= First() + count;
  }
};

inline std::vector<void*> AllocateMany(const Cache& cache, std::size_t count, std::size_t bytes, cudaStream_t stream) {
  std::vector<void*> blocks(count);
  for (void*& block : blocks) block = cache.Allocate(bytes, stream);
  return blocks;
}

inline void FreeAll(const Cache& cache, const std::vector<void*>& blocks) {
  for (void* block : blocks) cache.Free(block);
}

/// Whether the stream gets any of these bytes while it allocates all that the heap has, in blocks of that size.
inline bool OffersPartOf(const Cache& cache, Bytes busy, std::size_t bytes, cudaStream_t stream) {
  const std::vector<void*> blocks = AllocateMany(cache, cache.Statistics().reserved_bytes / bytes + 1, bytes, stream);
  FreeAll(cache, blocks);
  return std::any_of(blocks.begin(), blocks.end(), [&](void* block) { return busy.Overlaps({block, bytes}); });
}

}  // namespace allocator_test
