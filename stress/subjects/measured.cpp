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
#include "stress/subjects/hardened.hpp"
#include "stress/subjects/rmm.hpp"

namespace subjects {
namespace {

using stress::Require;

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

  cudaError_t Allocate(void** pointer, std::size_t bytes, cudaStream_t stream) override {
    return cudaMallocAsync(pointer, bytes, stream);
  }
  cudaError_t Free(int /*device*/, void* /*pointer*/) override { return cudaErrorNotSupported; }  // It needs a stream.
  cudaError_t FreeBlock(const Block& block) override { return cudaFreeAsync(block.pointer, block.stream); }
  cudaError_t FreeAsync(void* pointer, cudaStream_t stream) override { return cudaFreeAsync(pointer, stream); }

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

  cudaError_t Allocate(void** pointer, std::size_t bytes, cudaStream_t /*stream*/) override {
    const cudaError_t error =
        pinned_ ? cudaHostAlloc(pointer, bytes, cudaHostAllocPortable) : cudaMalloc(pointer, bytes);
    if (error != cudaSuccess) return error;
    const std::scoped_lock lock(mutex_);
    sizes_[*pointer] = bytes;
    reserved_ += bytes;
    peak_ = std::max(peak_, reserved_);
    return cudaSuccess;
  }

  cudaError_t Free(int /*device*/, void* pointer) override {
    Forget(pointer);
    return pinned_ ? cudaFreeHost(pointer) : cudaFree(pointer);
  }

  Footprint Measure() override { return {reserved_, reserved_, peak_}; }

 private:
  void Forget(void* pointer) {
    const std::scoped_lock lock(mutex_);
    if (const auto entry = sizes_.extract(pointer)) reserved_ -= entry.mapped();
  }

  const bool pinned_;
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

Subject DescribeWithoutBins(const char* name, const char* summary, bool has_pinned, decltype(Subject::make) make) {
  Subject subject;
  subject.name = name;
  subject.summary = summary;
  subject.has_pinned = has_pinned;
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

Subject DescribeHeap() {
  Subject subject = DescribeWithoutBins(
      kHeap, "this project's allocators, with HeapOptions()", true,
      [](Memory memory, const Config&) { return MakeHardened(memory, caching_allocator::HeapOptions()); });
  subject.extended = subject.has_heap = true;
  return subject;
}

struct Variant {
  const char* suffix;
  const char* summary;  // Null keeps the subject's own.
  bool attaches;
  bool Config::* switched_on;
};

constexpr Variant kAttaching{"-attached", "with every stream attached", true, nullptr};
constexpr std::array kVariants{Variant{"", nullptr, false, nullptr}, kAttaching,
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
  subject.name = TwinOf(subject.name);
  subject.summary = "another release of this project's allocators";
  subject.unavailable =
      "build with -DCACHING_ALLOCATOR_BASELINE_DIR=FOLDER, which stress/bench/run takes in CMAKE_ARGS";
  subject.make = nullptr;
  return subject;
}

}  // namespace

std::string TwinOf(const std::string& name) {
  constexpr std::string_view kOurs = kHardened;
  return name.substr(0, kOurs.size()) == kOurs ? "baseline" + name.substr(kOurs.size()) : "";
}

std::unique_ptr<Allocator> MakeNone(Memory memory) { return std::make_unique<NoAllocator>(memory); }

std::vector<Subject> Measured() {
  std::vector<Subject> all;
  for (const Variant& variant : kVariants) {
    all.push_back(Vary(Hardened(), variant));
    all.push_back(Vary(Baseline().value_or(MissingBaseline()), variant));
  }
  all.insert(
      all.end(),
      {DescribeHeap(), Vary(DescribeHeap(), kAttaching), Cub(), CubPatched(), SingleLock(),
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
