#include "stress/replay/gauge.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "stress/common/cuda.hpp"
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

  Served Describe(const Block& block) override {
    const auto found = blocks_.find(block.pointer);
    if (found == blocks_.end()) return {block.bytes};
    Served& served = found->second;
    served.missed = served.size_class == 0;
    if (served.missed) served.size_class = IsExact(config_, block.bytes) ? kExactClass : served.block_bytes;
    return served;
  }

  void Read(Levels& levels) override {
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

/// What the heap announces. Its statistics say the same, but only after visiting every stream's cache.
struct HeapNews final : caching_allocator::Observer {
  void OnAllocate(const caching_allocator::BlockEvent& block) override { block_bytes = block.bytes; }
  void OnReserve(const caching_allocator::DriverEvent& memory) override { reserved += memory.bytes; }
  void OnRelease(const caching_allocator::DriverEvent& memory) override { reserved -= memory.bytes; }

  std::size_t block_bytes = 0;  // Of the latest block.
  std::size_t reserved = 0;
};

class HeapGauge final : public Gauge {
 public:
  explicit HeapGauge(subjects::Allocator& allocator) : allocator_(allocator) {
    stress::Require(subjects::AddObserver(allocator, news_), "adding an observer");
  }

  void After(const harness::Call& call, cudaError_t result) override {
    if (result != cudaSuccess) return;
    grew_ = grew_ || Allocates(call) || call.name == "cuMemCreate";
    if (call.name == "cuMemMap") mapped_ += call.bytes;
    if (call.name == "cuMemUnmap") mapped_ -= call.bytes;
  }

  Served Describe(const Block& /*block*/) override {
    const std::size_t bytes = std::exchange(news_->block_bytes, 0);
    std::size_t size_class = bytes != 0 ? 1 : 0;
    while (size_class < bytes) size_class *= 2;
    return {bytes, size_class, std::exchange(grew_, false)};
  }

  void Read(Levels& levels) override {
    levels.reserved = news_->reserved;
    levels.mapped = mapped_;
  }

  std::size_t Survey(Levels& levels) override {
    constexpr std::size_t kLeastPage = std::size_t{2} << 20U;
    const caching_allocator::MemoryStatistics statistics = Statistics();
    levels.cached = statistics.CachedBytes();
    levels.heap_free = statistics.heap_free_bytes;
    levels.largest_free_range = statistics.largest_free_range;
    return statistics.cached_blocks + (statistics.heap_free_bytes / kLeastPage);
  }

  std::uint64_t Releases() override { return Statistics().driver_frees; }

 private:
  /// A playback uses one device, so there is one entry at most.
  caching_allocator::MemoryStatistics Statistics() {
    auto devices = subjects::StatisticsOf(allocator_).devices;
    return devices.empty() ? caching_allocator::MemoryStatistics{} : std::move(devices.begin()->second);
  }

  subjects::Allocator& allocator_;
  const std::shared_ptr<HeapNews> news_ = std::make_shared<HeapNews>();
  std::size_t mapped_ = 0;
  bool grew_ = false;  // Since the last Describe.
};

}  // namespace

std::unique_ptr<Gauge> MakeBlockGauge(const Config& config) { return std::make_unique<BlockGauge>(config); }

std::unique_ptr<Gauge> MakeHeapGauge(subjects::Allocator& hardened) { return std::make_unique<HeapGauge>(hardened); }

}  // namespace replay
