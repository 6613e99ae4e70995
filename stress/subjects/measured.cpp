#include "stress/subjects/measured.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "stress/common/atomic.hpp"
#include "stress/common/cuda.hpp"
#include "stress/runtime/runtime.hpp"
#include "stress/subjects/baseline.hpp"
#include "stress/subjects/driver_memory.hpp"
#include "stress/subjects/hardened.hpp"
#include "stress/subjects/rmm.hpp"

namespace subjects {
namespace {

using stress::Require;

/// The current device's default pool, told to keep its memory. What a capture allocates comes from another pool, which
/// all the device's graphs share.
class MallocAsync final : public Allocator {
 public:
  MallocAsync() {
    Require(cudaGetDevice(&device_), "cudaGetDevice");
    Require(cudaDeviceGetDefaultMemPool(&pool_, device_), "cudaDeviceGetDefaultMemPool");
    Set(cudaMemPoolAttrReleaseThreshold, UINT64_MAX);
    Set(cudaMemPoolAttrReservedMemHigh, 0);
    std::uint64_t zero = 0;
    Require(cudaDeviceSetGraphMemAttribute(device_, cudaGraphMemAttrReservedMemHigh, &zero),
            "cudaDeviceSetGraphMemAttribute");
  }
  ~MallocAsync() override {
    cudaDeviceSynchronize();
    cudaMemPoolTrimTo(pool_, 0);
    cudaDeviceGraphMemTrim(device_);
  }

  cudaError_t Allocate(void** pointer, std::size_t bytes, cudaStream_t stream) override {
    return cudaMallocAsync(pointer, bytes, stream);
  }
  cudaError_t Free(int /*device*/, void* /*pointer*/) override { return cudaErrorNotSupported; }  // It needs a stream.
  cudaError_t FreeBlock(const Block& block) override { return cudaFreeAsync(block.pointer, block.stream); }
  cudaError_t FreeAsync(void* pointer, cudaStream_t stream) override { return cudaFreeAsync(pointer, stream); }

  Footprint Measure() override {
    return {Get(cudaMemPoolAttrUsedMemCurrent) + Get(cudaGraphMemAttrUsedMemCurrent),
            Get(cudaMemPoolAttrReservedMemCurrent) + Get(cudaGraphMemAttrReservedMemCurrent),
            Get(cudaMemPoolAttrReservedMemHigh) + Get(cudaGraphMemAttrReservedMemHigh)};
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
  [[nodiscard]] std::size_t Get(cudaGraphMemAttributeType attribute) const {
    std::uint64_t value = 0;
    Require(cudaDeviceGetGraphMemAttribute(device_, attribute, &value), "cudaDeviceGetGraphMemAttribute");
    return value;
  }

  int device_ = 0;
  cudaMemPool_t pool_ = nullptr;
};

class BareDriver final : public Allocator {
 public:
  explicit BareDriver(Memory memory) : memory_(memory) {}

  cudaError_t Allocate(void** pointer, std::size_t bytes, cudaStream_t /*stream*/) override {
    const cudaError_t error = AllocateFromDriver(memory_, pointer, bytes);
    if (error != cudaSuccess) return error;
    const std::scoped_lock lock(mutex_);
    sizes_[*pointer] = bytes;
    reserved_ += bytes;
    peak_ = std::max(peak_, reserved_);
    return cudaSuccess;
  }

  cudaError_t Free(int /*device*/, void* pointer) override {
    Forget(pointer);
    return FreeToDriver(memory_, pointer);
  }

  Footprint Measure() override { return {reserved_, reserved_, peak_}; }

 private:
  void Forget(void* pointer) {
    const std::scoped_lock lock(mutex_);
    if (const auto entry = sizes_.extract(pointer)) reserved_ -= entry.mapped();
  }

  const Memory memory_;
  std::mutex mutex_;  // Guards everything below.
  std::unordered_map<void*, std::size_t> sizes_;
  std::size_t reserved_ = 0;
  std::size_t peak_ = 0;
};

class NoAllocator final : public Allocator {
 public:
  explicit NoAllocator(Memory memory) : driver_(memory) {
    constexpr std::size_t kLargestCopy = std::size_t{4} << 20U;
    Require(driver_.Allocate(&buffer_, kLargestCopy, nullptr), "allocating a buffer");
  }
  ~NoAllocator() override { driver_.Free(kCurrentDevice, buffer_); }

  cudaError_t Allocate(void** pointer, std::size_t /*bytes*/, cudaStream_t /*stream*/) override {
    *pointer = buffer_;
    return cudaSuccess;
  }
  cudaError_t Free(int /*device*/, void* /*pointer*/) override { return cudaSuccess; }
  cudaError_t FreeBlock(const Block& /*block*/) override { return cudaSuccess; }

 private:
  BareDriver driver_;
  void* buffer_ = nullptr;
};

class RmmPool final : public Allocator {
 public:
  cudaError_t Allocate(void** pointer, std::size_t bytes, cudaStream_t stream) override {
    return pool_->Allocate(pointer, bytes, stream);
  }
  cudaError_t Free(int device, void* pointer) override { return pool_->Free(device, pointer); }
  cudaError_t FreeBlock(const Block& block) override { return pool_->FreeBlock(block); }
  Footprint Measure() override { return driver_.Measure(); }

 private:
  BareDriver driver_{Memory::kDevice};
  const std::unique_ptr<Allocator> pool_ = MakeRmmPool(driver_);
};

/// It reserves all its memory at the start, so its peak is taken to be the span of the addresses that it gives out.
class RmmArena final : public Allocator {
 public:
  cudaError_t Allocate(void** pointer, std::size_t bytes, cudaStream_t stream) override {
    const cudaError_t error = arena_->Allocate(pointer, bytes, stream);
    if (error != cudaSuccess) return error;
    const auto start = reinterpret_cast<std::uintptr_t>(*pointer);
    stress::LowerTo(lowest_, start);
    stress::RaiseTo(highest_, start + bytes);
    return cudaSuccess;
  }
  cudaError_t Free(int device, void* pointer) override { return arena_->Free(device, pointer); }
  cudaError_t FreeBlock(const Block& block) override { return arena_->FreeBlock(block); }

  Footprint Measure() override {
    const std::size_t span = highest_ != 0 ? highest_ - lowest_ : 0;
    return {0, span, span};
  }

 private:
  /// More than any workload needs, but never so much that the other subjects go short.
  static std::size_t ChooseSize() {
    constexpr std::size_t kMiB = std::size_t{1} << 20U;
    std::size_t free = 0;
    std::size_t total = 0;
    Require(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    return std::min<std::size_t>(free / 2 / kMiB, 16'384) * kMiB;
  }

  BareDriver driver_{Memory::kDevice};
  const std::unique_ptr<Allocator> arena_ = MakeRmmArena(driver_, ChooseSize());
  std::atomic<std::uintptr_t> lowest_{UINTPTR_MAX};
  std::atomic<std::uintptr_t> highest_{0};
};

Subject DescribeWithoutBins(const char* name, const char* summary, bool has_all_kinds, decltype(Subject::make) make) {
  Subject subject;
  subject.name = name;
  subject.summary = summary;
  subject.has_pinned = has_all_kinds;
  subject.has_managed = has_all_kinds;
  subject.has_bins = false;
  subject.make = std::move(make);
  return subject;
}

/// A peer whose calls go past the harness, and so need a real GPU. `missing` says why the build lacks it, if it does.
template <typename Peer>
Subject DescribeOnGpu(const char* name, const char* summary, const std::string& missing = "") {
  Subject subject =
      DescribeWithoutBins(name, summary, false, [](Memory, const Config&) { return std::make_unique<Peer>(); });
  if (harness::CurrentRuntime().kind != harness::RuntimeKind::kCuda) subject.unavailable = "it needs the cuda runtime";
  if (!missing.empty()) subject.unavailable = missing;
  return subject;
}

/// Of a Config it heeds only the cap.
Subject DescribeHeap() {
  const auto make = [](Memory memory, const Config& config) {
    caching_allocator::Options options = caching_allocator::HeapOptions();
    options.max_cached_bytes = config.max_cached_bytes;
    return MakeHardened(memory, options);
  };
  Subject subject = DescribeWithoutBins(kHeap, "this project's allocators, with HeapOptions()", true, make);
  subject.extended = subject.has_heap = subject.has_free_idle = true;
  return subject;
}

struct Variant {
  const char* suffix;
  const char* summary;  // Null keeps the subject's own.
  bool attaches;
  bool Config::* switched_on;
};

constexpr Variant kPlain{"", nullptr, false, nullptr};
constexpr Variant kAttaching{"-attached", "with every stream attached", true, nullptr};
constexpr std::array kVariants{kPlain, kAttaching,
                               Variant{"-fine", "with fine size classes", false, &Config::fine_classes},
                               Variant{"-waiting", "with wait_for_pending", false, &Config::wait_for_pending}};

Subject Vary(Subject subject, const Variant& variant) {
  if (variant.summary != nullptr) subject.summary = subject.name + ", " + variant.summary;
  subject.name += variant.suffix;
  subject.attaches = variant.attaches;
  subject.make = [make = subject.make, switched_on = variant.switched_on](Memory memory, Config config) {
    if (switched_on != nullptr) config.*switched_on = true;
    return make(memory, config);
  };
  return subject;
}

Subject MissingBaseline() {
  Subject subject = Hardened();
  subject.name = kBaseline;
  subject.summary = "another release of this project's allocators";
  subject.unavailable =
      "build with -DCACHING_ALLOCATOR_BASELINE_DIR=FOLDER, which stress/bench/run takes in CMAKE_ARGS";
  subject.make = nullptr;
  return subject;
}

Subject HeapOf(const Subject& baseline) {
  Subject subject = Vary(baseline, {"-heap", "with the heap", false, &Config::heap});
  subject.has_bins = false;
  return subject;
}

bool IsOneOf(const Subject& subject, std::initializer_list<std::string> names) {
  return std::find(names.begin(), names.end(), subject.name) != names.end();
}

}  // namespace

std::string TwinOf(const std::string& name) {
  constexpr std::string_view kOurs = kHardened;
  if (name == kHeap || name == kHeapAttached) return kBaseline + ("-" + name);
  return name.substr(0, kOurs.size()) == kOurs ? kBaseline + name.substr(kOurs.size()) : "";
}

bool CanCapture(const Subject& subject) {
  return subject.extended ? !subject.attaches : IsOneOf(subject, {kCub, kCubPatched, kMallocAsync});
}

bool CanLimit(const Subject& subject) { return IsOneOf(subject, {kHardened, kHeap, kBaseline, TwinOf(kHeap)}); }

std::unique_ptr<Allocator> MakeLimited(const Subject& subject, std::size_t max_total_bytes) {
  Config config;
  config.heap = !subject.has_bins;
  if (TwinOf(subject.name).empty()) return MakeLimitedBaseline(config, max_total_bytes);
  caching_allocator::Options options = caching_allocator::HeapOptions();
  options.heap = config.heap;
  options.bin_growth = config.bin_growth;
  options.min_bin = config.min_bin;
  options.max_bin = config.max_bin;
  options.max_total_bytes = max_total_bytes;
  return MakeHardened(Memory::kDevice, options);
}

std::unique_ptr<Allocator> MakeNone(Memory memory) { return std::make_unique<NoAllocator>(memory); }

std::vector<Subject> Measured() {
  const Subject baseline = Baseline().value_or(MissingBaseline());
  std::vector<Subject> all;
  for (const Variant& variant : kVariants) {
    all.push_back(Vary(Hardened(), variant));
    all.push_back(Vary(baseline, variant));
  }
  for (const Variant& variant : {kPlain, kAttaching}) {
    all.push_back(Vary(DescribeHeap(), variant));
    all.push_back(Vary(HeapOf(baseline), variant));
  }
  all.insert(
      all.end(),
      {Cub(), CubPatched(), SingleLock(),
       DescribeOnGpu<MallocAsync>(kMallocAsync, "cudaMallocAsync, with the release threshold raised"),
       DescribeOnGpu<RmmPool>(kRmmPool, "RMM's pool, which starts empty", WhyRmmIsMissing()),
       DescribeOnGpu<RmmArena>(kRmmArena, "RMM's arena; its peak is the span of its addresses", WhyRmmIsMissing()),
       DescribeWithoutBins(kDriver, "cudaMalloc and cudaHostAlloc, with no cache", true,
                           [](Memory memory, const Config&) { return std::make_unique<BareDriver>(memory); }),
       DescribeWithoutBins(kNone, "no allocator: the workload's own ceiling", true,
                           [](Memory memory, const Config&) { return MakeNone(memory); })});
  return all;
}

}  // namespace subjects
