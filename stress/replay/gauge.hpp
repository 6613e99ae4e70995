// How a playback learns what an allocator does with its memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "stress/runtime/interceptor.hpp"
#include "stress/subjects/subject.hpp"

namespace replay {

struct Levels {
  std::size_t requested = 0;
  std::size_t live = 0;  // In the blocks that serve the requests.
  std::size_t cached = 0;
  std::size_t reserved = 0;  // From the driver: live, cached and free inside the heap.

  // Zero without the heap.
  std::size_t mapped = 0;
  std::size_t heap_free = 0;
  std::size_t largest_free_range = 0;
};

/// It must be installed as an interceptor while the allocator is used, and be called by one thread at a time.
class Gauge : public harness::Interceptor {
 public:
  static constexpr std::size_t kExactClass = SIZE_MAX;

  struct Served {
    std::size_t block_bytes = 0;
    std::size_t size_class = 0;  // Zero if the block's origin cannot be seen.
    bool missed = false;         // It needed new memory from the driver.
  };

  /// Describes the block that was just allocated.
  virtual Served Describe(const subjects::Block& block) = 0;
  /// Sets the levels that are quick to read: `reserved` and `mapped` at least.
  virtual void Read(Levels& levels) = 0;
  /// Sets the others, but for `requested` and `live`. Gives the blocks and pages that it had to visit.
  virtual std::size_t Survey(Levels& /*levels*/) { return 0; }
  /// Blocks or pages given back to the driver so far.
  virtual std::uint64_t Releases() = 0;
};

/// For any allocator whose blocks are whole allocations of the driver's. It watches those, so all are measured alike.
std::unique_ptr<Gauge> MakeBlockGauge(const subjects::Config& config);
/// For the heap, of which the driver sees only the pages. A size class is all the blocks up to a power of two.
std::unique_ptr<Gauge> MakeHeapGauge(subjects::Allocator& hardened);

}  // namespace replay
