#include <algorithm>
#include <atomic>
#include <cstdint>
#include <utility>

#include "caching_allocator/default_allocators.hpp"
#include "stress/bench/cuda.hpp"
#include "stress/bench/subject.hpp"
#include "stress/runtime/runtime.hpp"

namespace bench {
namespace {

/// CUB or the single-lock pair.
class Peer final : public Allocator {
 public:
  explicit Peer(std::unique_ptr<subjects::Allocator> peer) : peer_(std::move(peer)) {}

  cudaError_t Allocate(Block& block) override { return peer_->Allocate(&block.pointer, block.bytes, block.stream); }
  cudaError_t Free(const Block& block) override { return peer_->Free(subjects::kCurrentDevice, block.pointer); }

  /// With no cap these never give memory back, so what they hold is their peak.
  Footprint Measure() override {
    Footprint footprint;
    for (const auto& [cache, usage] : peer_->Counters()) {
      footprint.live += usage.live;
      footprint.held += usage.live + usage.free;
    }
    footprint.peak = footprint.held;
    return footprint;
  }

 private:
  std::unique_ptr<subjects::Allocator> peer_;
};

/// The current device's default pool, told to keep its memory.
class MallocAsync final : public Allocator {
 public:
  MallocAsync() {
    int device = 0;
    Require(cudaGetDevice(&device), "cudaGetDevice");
    Require(cudaDeviceGetDefaultMemPool(&pool_, device), "cudaDeviceGetDefaultMemPool");
    Set(cudaMemPoolAttrReleaseThreshold, UINT64_MAX);
    Set(cudaMemPoolAttrReservedMemHigh, 0);
  }
  ~MallocAsync() override {
    cudaDeviceSynchronize();
    cudaMemPoolTrimTo(pool_, 0);
  }

  cudaError_t Allocate(Block& block) override { return cudaMallocAsync(&block.pointer, block.bytes, block.stream); }
  cudaError_t Free(const Block& block) override { return cudaFreeAsync(block.pointer, block.stream); }
  cudaError_t FreeOn(const Block& block, cudaStream_t stream) override { return cudaFreeAsync(block.pointer, stream); }

  Footprint Measure() override {
    return {Get(cudaMemPoolAttrUsedMemCurrent), Get(cudaMemPoolAttrReservedMemCurrent),
            Get(cudaMemPoolAttrReservedMemHigh)};
  }

 private:
  void Set(cudaMemPoolAttr attribute, std::uint64_t value) {
    Require(cudaMemPoolSetAttribute(pool_, attribute, &value), "cudaMemPoolSetAttribute");
  }
  std::size_t Get(cudaMemPoolAttr attribute) {
    std::uint64_t value = 0;
    Require(cudaMemPoolGetAttribute(pool_, attribute, &value), "cudaMemPoolGetAttribute");
    return value;
  }

  cudaMemPool_t pool_ = nullptr;
};

class BareDriver final : public Allocator {
 public:
  explicit BareDriver(Memory memory) : pinned_(memory == Memory::kPinned) {}

  cudaError_t Allocate(Block& block) override {
    const cudaError_t error = pinned_ ? cudaHostAlloc(&block.pointer, block.bytes, cudaHostAllocPortable)
                                      : cudaMalloc(&block.pointer, block.bytes);
    if (error != cudaSuccess) return error;
    const std::size_t held = held_ += block.bytes;
    for (std::size_t peak = peak_; peak < held && !peak_.compare_exchange_weak(peak, held);) {
    }
    return cudaSuccess;
  }

  cudaError_t Free(const Block& block) override {
    held_ -= block.bytes;
    return pinned_ ? cudaFreeHost(block.pointer) : cudaFree(block.pointer);
  }

  Footprint Measure() override { return {held_, held_, peak_}; }

 private:
  const bool pinned_;
  std::atomic<std::size_t> held_{0};
  std::atomic<std::size_t> peak_{0};
};

class NoAllocator final : public Allocator {
 public:
  explicit NoAllocator(Memory memory) : driver_(memory) { Require(driver_.Allocate(buffer_), "allocating a buffer"); }
  ~NoAllocator() override { driver_.Free(buffer_); }

  cudaError_t Allocate(Block& block) override {
    block.pointer = buffer_.pointer;
    return cudaSuccess;
  }
  cudaError_t Free(const Block& /*block*/) override { return cudaSuccess; }
  Footprint Measure() override { return {}; }

 private:
  static constexpr std::size_t kLargestCopy = std::size_t{4} << 20U;

  BareDriver driver_;
  Block buffer_{nullptr, kLargestCopy};
};

Subject HardenedSubject(const char* name, const char* summary, bool attach, bool Options::* switched_on = nullptr) {
  const auto make = [=](Memory memory, Options options) {
    if (switched_on != nullptr) options.*switched_on = true;
    return MakeHardened(memory, options, attach);
  };
  return {name, summary, true, true, "", make};
}

Subject PeerSubject(const subjects::Subject& peer) {
  const auto make = [peer](Memory memory, const Options& options) {
    const subjects::Config config{options.bin_growth, options.min_bin, options.max_bin, options.max_cached_bytes};
    return std::make_unique<Peer>(peer.make(memory, config));
  };
  return {peer.name, peer.summary, peer.has_pinned, true, peer.unavailable, make};
}

}  // namespace

Options UncappedOptions() {
  Options options = caching_allocator::CmsOptions();
  options.max_cached_fraction = 1;
  return options;
}

std::unique_ptr<Allocator> MakeNone(Memory memory) { return std::make_unique<NoAllocator>(memory); }

std::vector<Subject> AllSubjects() {
  const bool real = harness::CurrentRuntime().kind == harness::RuntimeKind::kCuda;
  return {
      HardenedSubject(kHardened, "this project's allocators", false),
      HardenedSubject(kAttached, "the same, with every stream attached", true),
      HardenedSubject(kFine, "the same, unattached, with fine size classes", false, &Options::fine_classes),
      HardenedSubject(kWaiting, "the same, unattached, with wait_for_pending", false, &Options::wait_for_pending),
      PeerSubject(subjects::Cub()),
      PeerSubject(subjects::CubPatched()),
      PeerSubject(subjects::SingleLock()),
      {kMallocAsync, "cudaMallocAsync, with the release threshold raised", false, false,
       real ? "" : "it needs the cuda runtime", [](Memory, const Options&) { return std::make_unique<MallocAsync>(); }},
      {kDriver, "cudaMalloc and cudaHostAlloc, with no cache", true, false, "",
       [](Memory memory, const Options&) { return std::make_unique<BareDriver>(memory); }},
      {kNone, "no allocator: the workload's own ceiling", true, false, "",
       [](Memory memory, const Options&) { return MakeNone(memory); }}};
}

}  // namespace bench
