// A reference pair with the design of 2018: one mutex, one event for each block, and a new event when a pinned block
// changes GPU. Like CUB it tells streams apart by their handles. The racy variant differs in one line of Free.
#include <algorithm>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "stress/subjects/driver_memory.hpp"
#include "stress/subjects/subject.hpp"

namespace subjects {
namespace {

enum class Unlock { kAfterRecord, kBeforeRecord };

template <typename Action>
cudaError_t OnDevice(int device, const Action& action) {
  int current = 0;
  if (const cudaError_t error = cudaGetDevice(&current); error != cudaSuccess) return error;
  if (current == device) return action();
  if (const cudaError_t error = cudaSetDevice(device); error != cudaSuccess) return error;
  const cudaError_t result = action();
  const cudaError_t restored = cudaSetDevice(current);
  return result != cudaSuccess ? result : restored;
}

class SingleLockAllocator final : public Allocator {
 public:
  SingleLockAllocator(Memory memory, const Config& config, Unlock unlock)
      : memory_(memory), unlock_(unlock), config_(config), cap_(config.max_cached_bytes) {}
  ~SingleLockAllocator() override { FreeAllCached(); }

  cudaError_t Allocate(void** pointer, std::size_t bytes, cudaStream_t stream) override {
    *pointer = nullptr;
    Block block = Classify(bytes);
    block.stream = stream;
    if (const cudaError_t error = cudaGetDevice(&block.device); error != cudaSuccess) return error;

    std::unique_lock lock(mutex_);
    if (const cudaError_t error = TakeCached(block); error != cudaSuccess) return error;
    if (block.pointer == nullptr) {
      lock.unlock();
      if (const cudaError_t error = Create(block); error != cudaSuccess) return error;
      lock.lock();
    }
    live_.emplace(block.pointer, block);
    usage_[CacheOf(block)].live += block.bytes;
    *pointer = block.pointer;
    return cudaSuccess;
  }

  cudaError_t Free(int /*device*/, void* pointer) override {
    std::unique_lock lock(mutex_);
    const auto node = live_.extract(pointer);
    if (node.empty()) return cudaErrorInvalidValue;
    const Block block = node.mapped();
    Usage& usage = usage_[CacheOf(block)];
    usage.live -= block.bytes;

    if (!block.cacheable || usage.free + block.bytes > cap_) {
      lock.unlock();
      const cudaError_t error = Record(block);
      return error != cudaSuccess ? error : Release(block);
    }
    cached_.emplace(Key{CacheOf(block), block.bytes}, block);
    usage.free += block.bytes;
    if (unlock_ == Unlock::kBeforeRecord) lock.unlock();  // The race: the block is on offer under its old event.
    return Record(block);
  }

  cudaError_t FreeAllCached() override {
    const std::scoped_lock lock(mutex_);
    for (auto entry = cached_.begin(); entry != cached_.end(); entry = cached_.erase(entry)) {
      if (const cudaError_t error = Release(entry->second); error != cudaSuccess) return error;
      usage_[CacheOf(entry->second)].free -= entry->second.bytes;
    }
    return cudaSuccess;
  }

  cudaError_t SetMaxCachedBytes(std::size_t bytes) override {
    const std::scoped_lock lock(mutex_);
    cap_ = bytes;
    return cudaSuccess;
  }

  std::map<int, Usage> Counters() override {
    const std::scoped_lock lock(mutex_);
    return usage_;
  }

 private:
  struct Block {
    void* pointer = nullptr;
    std::size_t bytes = 0;
    bool cacheable = false;
    int device = 0;
    cudaStream_t stream = nullptr;
    cudaEvent_t ready = nullptr;
  };
  using Key = std::pair<int, std::size_t>;  // Cache and block size.

  /// Each device has a cache, but all portable blocks share one.
  [[nodiscard]] int CacheOf(const Block& block) const { return IsPortable(memory_) ? 0 : block.device; }

  [[nodiscard]] Block Classify(std::size_t bytes) const {
    std::size_t rounded = 1;
    for (unsigned bin = 0; bin <= config_.max_bin; ++bin, rounded *= config_.bin_growth) {
      if (bin >= config_.min_bin && rounded >= bytes) return {nullptr, rounded, true};
    }
    return {nullptr, bytes, false};
  }

  /// Gives `block` the memory and event of a cached one, if any is ready. The caller holds mutex_.
  cudaError_t TakeCached(Block& block) {
    const auto [first, last] = cached_.equal_range({CacheOf(block), block.bytes});
    const auto found = std::find_if(first, last, [&](const auto& entry) {
      return (!IsPortable(memory_) && entry.second.stream == block.stream) ||
             cudaEventQuery(entry.second.ready) == cudaSuccess;
    });
    if (found == last) return cudaSuccess;

    block.ready = found->second.ready;
    if (found->second.device != block.device) {  // An event records only streams of its own device.
      if (const cudaError_t error = CreateEvent(block); error != cudaSuccess) return error;
      cudaEventDestroy(found->second.ready);
    }
    block.pointer = found->second.pointer;
    usage_[CacheOf(block)].free -= block.bytes;
    cached_.erase(found);
    return cudaSuccess;
  }

  cudaError_t Create(Block& block) {
    cudaError_t error = GetMemory(block);
    if (error == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      error = FreeAllCached();
      if (error == cudaSuccess) error = GetMemory(block);
    }
    if (error != cudaSuccess) return error;
    error = CreateEvent(block);
    if (error != cudaSuccess) ReturnMemory(block);
    return error;
  }

  static cudaError_t CreateEvent(Block& block) {
    return cudaEventCreateWithFlags(&block.ready, cudaEventDisableTiming);
  }
  cudaError_t GetMemory(Block& block) const { return AllocateFromDriver(memory_, &block.pointer, block.bytes); }
  cudaError_t ReturnMemory(const Block& block) const {  // NOLINT(modernize-use-nodiscard)
    return FreeToDriver(memory_, block.pointer);
  }

  static cudaError_t Record(const Block& block) {
    return OnDevice(block.device, [&] { return cudaEventRecord(block.ready, block.stream); });
  }

  [[nodiscard]] cudaError_t Release(const Block& block) const {
    return OnDevice(block.device, [&] {
      if (const cudaError_t error = cudaEventSynchronize(block.ready); error != cudaSuccess) return error;
      if (const cudaError_t error = ReturnMemory(block); error != cudaSuccess) return error;
      return cudaEventDestroy(block.ready);
    });
  }

  const Memory memory_;
  const Unlock unlock_;
  const Config config_;

  std::mutex mutex_;  // Guards everything below.
  std::size_t cap_;
  std::multimap<Key, Block> cached_;
  std::unordered_map<void*, Block> live_;
  std::map<int, Usage> usage_;
};

Subject DescribeSingleLock(std::string name, std::string summary, Unlock unlock) {
  Subject subject;
  subject.name = std::move(name);
  subject.summary = std::move(summary);
  subject.has_pinned = true;
  subject.has_managed = true;
  subject.make = [unlock](Memory memory, const Config& config) {
    return std::make_unique<SingleLockAllocator>(memory, config, unlock);
  };
  return subject;
}

}  // namespace

Subject SingleLock() {
  return DescribeSingleLock("single-lock", "a reference pair: one mutex, held through the record",
                            Unlock::kAfterRecord);
}

Subject SingleLockRacy() {
  return DescribeSingleLock("single-lock-racy", "the same pair, unlocking before the record", Unlock::kBeforeRecord);
}

}  // namespace subjects
