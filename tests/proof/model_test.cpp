// The same seeded, random calls go to the toolkit's CUB and to this project's allocators, which must behave alike.
// Pinned memory, which CUB lacks, is compared through HostAllocateAsync on one device.
//
// The calls steer clear of the places where the two differ on purpose: a stream is destroyed only when idle, and the
// cap is never set below what is cached.
#include <algorithm>
#include <array>
#include <catch2/catch_get_random_seed.hpp>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <utility>

#include "tests/proof/effort.hpp"
#include "tests/proof/fixture.hpp"
#include "tests/support/runtime.hpp"

namespace proof {
namespace {

// What one call asked of the driver: the sizes that it allocated, and how many blocks it released.
class DriverLog final : public harness::Interceptor {
 public:
  explicit DriverLog(bool refuse_once) : refuse_once_(refuse_once) {}

  cudaError_t Before(const harness::Call& call) override {
    if (ReleasesMemory(call)) ++releases;
    if (!ObtainsMemory(call)) return cudaSuccess;
    allocations.push_back(call.bytes);
    return std::exchange(refuse_once_, false) ? cudaErrorMemoryAllocation : cudaSuccess;
  }

  std::vector<std::size_t> allocations;
  int releases = 0;

 private:
  bool refuse_once_;
};

class Twins {
 public:
  Twins(const Variant& variant, const subjects::Config& config, std::uint32_t seed)
      : variant_(variant),
        config_(config),
        random_(seed),
        twins_{subjects::Cub().make(Memory::kDevice, config), subjects::Hardened().make(variant.memory, config)} {
    for (Lane& lane : lanes_) {
      lane.device = variant.memory == Memory::kDevice ? static_cast<int>(Below(2)) : 0;
      Renew(lane);
    }
  }

  ~Twins() {
    FinishAll();
    for (const Held& held : held_) {
      for (const std::size_t twin : {kCub, kOurs}) twins_[twin]->Free(held.lane->device, held.pointers[twin]);
    }
    twins_ = {};  // Before the streams go.
  }
  Twins(const Twins&) = delete;
  Twins& operator=(const Twins&) = delete;

  void Step() {
    Lane& lane = lanes_[Below(lanes_.size())];
    const std::size_t dice = Below(100);
    if (dice < 40) return Allocate(lane, /*out_of_memory=*/dice == 0);
    if (dice < 82) return Free();
    if (dice < 92) return Block(lane);
    if (dice < 97) return Finish(lane);
    if (dice < 98) return Renew(lane);
    dice < 99 ? MoveCap() : Flush();
  }

  int hits = 0;
  int misses = 0;

 private:
  static constexpr std::size_t kCub = 0;
  static constexpr std::size_t kOurs = 1;

  struct Lane {
    int device = 0;
    std::optional<test::Stream> stream;
    std::optional<harness::Gate> gate;
    std::multiset<std::size_t> pending;  // The sizes of the cached blocks that the gate holds back.
  };

  struct Held {
    std::array<void*, 2> pointers{};
    Lane* lane = nullptr;
    std::size_t bytes = 0;
  };

  std::size_t Below(std::size_t limit) { return random_() % limit; }
  subjects::Usage CubUsage(int device) { return twins_[kCub]->Counters()[device]; }

  // At, or next to, the edge of a bin, from below the smallest to above the top one.
  std::size_t RandomSize() {
    const std::size_t bins = std::min(config_.max_bin - config_.min_bin, 4U) + 3;
    std::size_t edge = 1;
    for (std::size_t bin = config_.min_bin + Below(bins); bin > 1; --bin) edge *= config_.bin_growth;
    return Below(20) == 0 ? 0 : edge - 1 + Below(3);
  }

  // Zero for a request above the top bin.
  [[nodiscard]] std::size_t BinBytes(std::size_t bytes) const {
    std::size_t size = 1;
    for (unsigned bin = 0; bin <= config_.max_bin; ++bin, size *= config_.bin_growth) {
      if (bin >= config_.min_bin && size >= bytes) return size;
    }
    return 0;
  }

  // Makes the call on both twins and compares them. Returns how many allocations each asked the driver for.
  template <typename Action>
  std::size_t OnBoth(const char* name, Action action, bool out_of_memory = false) {
    INFO(name);
    std::array<DriverLog, 2> logs = {DriverLog(out_of_memory), DriverLog(out_of_memory)};
    for (const std::size_t twin : {kCub, kOurs}) {
      const harness::ScopedInterceptor logging(logs[twin]);
      REQUIRE_CUDA(action(*twins_[twin], twin));
    }
    REQUIRE(logs[kOurs].allocations == logs[kCub].allocations);
    REQUIRE(logs[kOurs].releases == logs[kCub].releases);
    auto ours = twins_[kOurs]->Counters();
    for (const auto& [device, cubs] : twins_[kCub]->Counters()) {
      REQUIRE(ours[device].live == cubs.live);
      REQUIRE(ours[device].free == cubs.free);
    }
    return logs[kCub].allocations.size();
  }

  void Allocate(Lane& lane, bool out_of_memory) {
    const std::size_t bytes = RandomSize();
    Held held{{}, &lane, BinBytes(bytes)};
    if (out_of_memory) FinishAll();
    // CUB's choice between an idle block and one pending on this stream is open. It makes no odds once both are idle.
    if (lane.pending.count(held.bytes) != 0 && HasIdleBlock(lane.device, held.bytes)) Finish(lane);
    REQUIRE_CUDA(cudaSetDevice(lane.device));
    const auto allocate = [&](subjects::Allocator& allocator, std::size_t twin) {
      return twin == kCub ? allocator.Allocate(&held.pointers[twin], bytes, *lane.stream)
                          : allocator.AllocateAsync(&held.pointers[twin], bytes, *lane.stream);
    };
    const std::size_t asked = OnBoth("allocate", allocate, out_of_memory);
    ++(asked == 0 ? hits : misses);
    if (asked == 0) {
      --cached_[lane.device][held.bytes];
      if (const auto own = lane.pending.find(held.bytes); own != lane.pending.end()) lane.pending.erase(own);
    }
    if (asked == 2) cached_.erase(lane.device);
    held_.push_back(held);
  }

  bool HasIdleBlock(int device, std::size_t bytes) {
    std::size_t pending = 0;
    for (const Lane& lane : lanes_) pending += lane.device == device ? lane.pending.count(bytes) : 0;
    return cached_[device][bytes] > pending;
  }

  void Free() {
    if (held_.empty()) return;
    std::swap(held_[Below(held_.size())], held_.back());
    const Held held = held_.back();
    held_.pop_back();
    Lane& lane = *held.lane;
    const bool fits = held.bytes != 0 && CubUsage(lane.device).free + held.bytes <= config_.max_cached_bytes;
    if (!fits) FinishAll();  // Or cudaFree would wait for ever.
    OnBoth("free", [&](auto& allocator, std::size_t twin) { return allocator.Free(lane.device, held.pointers[twin]); });
    if (fits) ++cached_[lane.device][held.bytes];
    if (fits && lane.gate) lane.pending.insert(held.bytes);
  }

  void Block(Lane& lane) {
    if (lane.gate) return;
    // An attached stream's event comes late, and so would put its earlier frees behind the gate too.
    if (variant_.attached) REQUIRE_CUDA(twins_[kOurs]->DetachStream(*lane.stream));
    if (variant_.attached) REQUIRE_CUDA(twins_[kOurs]->AttachStream(*lane.stream));
    lane.gate.emplace(*lane.stream);
  }

  static void Finish(Lane& lane) {
    lane.gate.reset();
    lane.pending.clear();
  }

  void FinishAll() {
    for (Lane& lane : lanes_) Finish(lane);
  }

  void Renew(Lane& lane) {
    if (std::any_of(held_.begin(), held_.end(), [&lane](const Held& held) { return held.lane == &lane; })) return;
    Finish(lane);
    if (variant_.attached && lane.stream) REQUIRE_CUDA(twins_[kOurs]->DetachStream(*lane.stream));
    lane.stream = test::Stream(lane.device);
    if (variant_.attached) REQUIRE_CUDA(twins_[kOurs]->AttachStream(*lane.stream));
  }

  void MoveCap() {
    config_.max_cached_bytes = std::max(CubUsage(0).free, CubUsage(1).free) + Below(8) * RandomSize();
    OnBoth("set the cap",
           [&](auto& allocator, std::size_t) { return allocator.SetMaxCachedBytes(config_.max_cached_bytes); });
  }

  void Flush() {
    FinishAll();
    OnBoth("flush", [](auto& allocator, std::size_t) { return allocator.FreeAllCached(); });
    cached_.clear();
  }

  const Variant variant_;
  subjects::Config config_;
  std::mt19937 random_;
  std::array<Lane, 4> lanes_;
  std::array<std::unique_ptr<subjects::Allocator>, 2> twins_;
  std::vector<Held> held_;
  std::map<int, std::map<std::size_t, std::size_t>> cached_;  // Blocks, by device and size.
};

}  // namespace

TEST_CASE("Random calls give CUB's bins, hits, misses and byte counts", "[model]") {
  test::SkipUnlessSimulated();
  const std::array<subjects::Config, 5> configs = {{{8, 3, 7, (6U << 20U) - 1},  // CUB's default.
                                                    {2, 8, 30, 1U << 30U},       // CMS's bins.
                                                    {2, 1, caching_allocator::kNoBin, SIZE_MAX},
                                                    {3, 2, 5, 1000},
                                                    {4, 4, 4, 1024}}};
  const int steps = 200 + 800 * Effort() * Effort();
  std::uint32_t seed = Catch::getSeed();
  for (const Variant& variant : kVariants) {
    for (const subjects::Config& config : configs) {
      INFO(variant.Name() << ", growth " << config.bin_growth << ", bins " << config.min_bin << " to "
                          << config.max_bin);
      Twins twins(variant, config, ++seed);
      // Until both outcomes have been compared, however the dice fall.
      for (int step = 0; step < steps || twins.hits == 0 || twins.misses == 0; ++step) {
        INFO("step " << step);
        twins.Step();
      }
    }
  }
}

}  // namespace proof
