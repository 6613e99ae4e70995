#include "stress/replay/gauge.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "stress/replay/bins.hpp"
#include "stress/subjects/hardened.hpp"

namespace replay {
namespace {

using subjects::Block;

bool Allocates(const harness::Call& call) {
  return call.name == "cudaMalloc" || call.name == "cudaHostAlloc" || call.name == "cudaMallocManaged";
}
bool Frees(const harness::Call& call) { return call.name == "cudaFree" || call.name == "cudaFreeHost"; }

class BlockGauge final : public Gauge {
 public:
  explicit BlockGauge(const Config& config) : config_(config) {}

  void After(const harness::Call& call, cudaError_t result) override {
    if (call.pointer == nullptr || result != cudaSuccess) return;
    if (Allocates(call)) {
      blocks_[call.pointer] = {call.bytes};
      reserved_ += call.bytes;
    } else if (Frees(call)) {
      reserved_ -= blocks_.extract(call.pointer).mapped().block_bytes;
      ++releases_;
    }
  }

  Served Describe(const Block& block, std::size_t /*live*/) override {
    const auto found = blocks_.find(block.pointer);
    if (found == blocks_.end()) return {block.bytes};
    Served& served = found->second;
    served.missed = served.size_class == 0;
    if (served.missed) served.size_class = IsExact(config_, block.bytes) ? kExactClass : served.block_bytes;
    return served;
  }

  void Read(Levels& levels, bool /*thorough*/) override {
    levels.reserved = std::max(reserved_, levels.live);
    levels.cached = levels.reserved - levels.live;
  }

  std::uint64_t Releases() override { return releases_; }

 private:
  const Config config_;
  std::unordered_map<const void*, Served> blocks_;  // A block has no size class until it has been handed out.
  std::size_t reserved_ = 0;
  std::uint64_t releases_ = 0;
};

class HeapGauge final : public Gauge {
 public:
  explicit HeapGauge(subjects::Allocator& allocator) : allocator_(allocator) {}

  void After(const harness::Call& call, cudaError_t result) override {
    if (result != cudaSuccess) return;
    const bool grows = Allocates(call) || call.name == "cuMemCreate";
    grew_ = grew_ || grows;
    resized_ = resized_ || grows || Frees(call) || call.name == "cuMemUnmap";
  }

  Served Describe(const Block& block, std::size_t live) override {
    std::size_t live_now = 0;
    for (const auto& [cache, usage] : allocator_.Counters()) live_now += usage.live;
    std::size_t size_class = 1;
    while (size_class < live_now - live) size_class *= 2;
    return {live_now - live, block.pointer != nullptr ? size_class : 0, std::exchange(grew_, false)};
  }

  // Statistics visit every cache and ask about its events, which costs far more than the operation did.
  void Read(Levels& levels, bool thorough) override {
    if (!std::exchange(resized_, false) && !thorough) return;
    const caching_allocator::MemoryStatistics statistics = Statistics();
    levels.cached = statistics.CachedBytes();
    levels.reserved = statistics.reserved_bytes;
    levels.mapped = statistics.mapped_bytes;
    levels.heap_free = statistics.heap_free_bytes;
    levels.largest_free_range = statistics.largest_free_range;
  }

  std::uint64_t Releases() override { return Statistics().driver_frees; }

 private:
  /// A playback uses one device, so there is one entry at most.
  caching_allocator::MemoryStatistics Statistics() {
    auto devices = subjects::StatisticsOf(allocator_).devices;
    return devices.empty() ? caching_allocator::MemoryStatistics{} : std::move(devices.begin()->second);
  }

  subjects::Allocator& allocator_;
  bool grew_ = false;     // Since the last Describe.
  bool resized_ = false;  // Since the last Read.
};

}  // namespace

std::unique_ptr<Gauge> MakeBlockGauge(const Config& config) { return std::make_unique<BlockGauge>(config); }

std::unique_ptr<Gauge> MakeHeapGauge(subjects::Allocator& hardened) { return std::make_unique<HeapGauge>(hardened); }

}  // namespace replay
