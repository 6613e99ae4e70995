// PyTorch's memory statistics, and the memory events of its profiler. The adapter tells it of each block itself, since
// the engine's way to an observer would make a tensor a tenth slower to allocate and free.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/cuda/CUDAMacros.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <mutex>
#include <type_traits>

#include "../../../allocator_base.hpp"
#include "../../../detail/base/brief_mutex.hpp"
#include "../../../detail/base/lock_free.hpp"
#include "../../../detail/base/span.hpp"
#include "../../../observer.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail::pytorch {

inline c10::Device CudaDevice(int device) { return {c10::DeviceType::CUDA, static_cast<c10::DeviceIndex>(device)}; }

// Every device that it is given is one of PyTorch's.
class Ledger final : public Observer {
 public:
  using DeviceStats = c10::CachingDeviceAllocator::DeviceStats;

  explicit Ledger(const AllocatorBase& allocator) : pool_(*PoolOf(allocator)) {}

  // These two are called while the block is live. They ignore an address at which no live block starts.
  void CountAllocation(void* pointer) { CountBlock<&Stat::increase, 1>(pointer); }
  void CountFree(void* pointer) { CountBlock<&Stat::decrease, -1>(pointer); }

  [[nodiscard]] bool WatchesBlocks() const noexcept override { return false; }
  void OnReserve(const DriverEvent& memory) override { Count<&Stat::increase>(memory); }
  void OnRelease(const DriverEvent& memory) override { Count<&Stat::decrease>(memory); }

  void CountOutOfMemory(int device, std::size_t bytes) {
    const Totals totals = With(device, [](Account& account) {
      ++account.failures;
      return account.Now();
    });
    c10::reportOutOfMemoryToProfiler(static_cast<std::int64_t>(bytes), totals.allocated, totals.reserved,
                                     CudaDevice(device));
  }

  // For these two, `retries` is the engine's count, which is never reset.

  DeviceStats Read(int device, std::uint64_t retries) {
    return Describe(With(device, [](const Account& account) { return account; }), retries);
  }

  void ResetAccumulated(int device, std::uint64_t retries) {
    With(device, [retries](Account& account) {
      account.ForEachStat([](Stat& stat) { stat.reset_accumulated(); });
      account.failures = 0;
      account.earlier_retries = retries;
    });
  }

  void ResetPeaks(int device) {
    With(device, [](Account& account) { account.ForEachStat([](Stat& stat) { stat.reset_peak(); }); });
  }

 private:
  using Stat = c10::CachingAllocator::Stat;
  using StatArray = c10::CachingAllocator::StatArray;
  using Change = void (Stat::*)(std::size_t);

  static constexpr auto kAll = static_cast<std::size_t>(c10::CachingAllocator::StatType::AGGREGATE);
  static constexpr auto kSmall = static_cast<std::size_t>(c10::CachingAllocator::StatType::SMALL_POOL);
  static constexpr auto kLarge = static_cast<std::size_t>(c10::CachingAllocator::StatType::LARGE_POOL);
  static constexpr std::size_t kLargestSmallRequest = std::size_t{1} << 20U;  // Where PyTorch's statistics divide.
  // For what only PyTorch's own allocator has. A zero would pass for a measurement.
  static constexpr std::int64_t kUnknown = -1;

  struct Totals {
    std::size_t allocated;
    std::size_t reserved;
  };

  struct Account {
    StatArray blocks;
    StatArray block_bytes;
    StatArray requested_bytes;
    Stat pieces;  // The driver's allocations.
    Stat reserved_bytes;
    std::int64_t failures = 0;
    std::uint64_t earlier_retries = 0;

    [[nodiscard]] Totals Now() const {
      return {static_cast<std::size_t>(block_bytes[kAll].current), static_cast<std::size_t>(reserved_bytes.current)};
    }

    template <typename Visit>
    void ForEachStat(Visit visit) {
      for (StatArray* stats : {&blocks, &block_bytes, &requested_bytes}) {
        for (Stat& stat : *stats) visit(stat);
      }
      visit(pieces);
      visit(reserved_bytes);
    }
  };

  struct alignas(kCacheLine) Slot {
    BriefMutex mutex;  // No other lock is taken under it.
    Account account;   // Guarded by mutex.
  };

  template <typename Operation>
  std::invoke_result_t<Operation, Account&> With(int device, Operation operation) {
    Slot& slot = slots_[static_cast<std::size_t>(device)];
    const std::scoped_lock lock(slot.mutex);
    return operation(slot.account);
  }

  template <Change kChange>
  Totals Count(const BlockEvent& block) {
    return With(block.device, [&block](Account& account) {
      for (const std::size_t kind : {kAll, block.requested_bytes <= kLargestSmallRequest ? kSmall : kLarge}) {
        (account.blocks[kind].*kChange)(1);
        (account.block_bytes[kind].*kChange)(block.bytes);
        (account.requested_bytes[kind].*kChange)(block.requested_bytes);
      }
      return account.Now();
    });
  }

  template <Change kChange>
  void Count(const DriverEvent& memory) {
    With(memory.device, [&memory](Account& account) {
      (account.pieces.*kChange)(1);
      (account.reserved_bytes.*kChange)(memory.bytes);
    });
  }

  template <Change kChange, std::int64_t kSign>
  void CountBlock(void* pointer) noexcept try {
    BlockEvent block;
    if (pointer == nullptr || pool_.DescribeBlock(pointer, block) != cudaSuccess || block.pointer != pointer) return;
    const Totals totals = Count<kChange>(block);
    // It does nothing unless this thread is being profiled.
    c10::reportMemoryUsageToProfiler(pointer, kSign * static_cast<std::int64_t>(block.bytes), totals.allocated,
                                     totals.reserved, CudaDevice(block.device));
  } catch (const std::exception&) {
    return;  // The profiler had no memory for its event. The counts are right.
  }

  static DeviceStats Describe(const Account& account, std::uint64_t retries) {
    const Stat unknown{kUnknown, kUnknown, kUnknown, kUnknown};
    DeviceStats stats;
    for (StatArray* each : {&stats.segment, &stats.reserved_bytes, &stats.active, &stats.active_bytes,
                            &stats.inactive_split, &stats.inactive_split_bytes}) {
      each->fill(unknown);
    }
    stats.oversize_allocations = stats.oversize_segments = unknown;
    stats.num_sync_all_streams = stats.max_split_size = kUnknown;

    stats.allocation = account.blocks;
    stats.allocated_bytes = account.block_bytes;
    stats.requested_bytes = account.requested_bytes;
    stats.segment[kAll] = account.pieces;
    stats.reserved_bytes[kAll] = account.reserved_bytes;
    stats.num_device_alloc = account.pieces.allocated;
    stats.num_device_free = account.pieces.freed;
    stats.num_ooms = account.failures;
    // Another thread may have reset the count since the caller read `retries`.
    stats.num_alloc_retries = static_cast<std::int64_t>(SaturatingMinus(retries, account.earlier_retries));
    return stats;
  }

  AbstractPool& pool_;
  std::array<Slot, C10_COMPILE_TIME_MAX_GPUS> slots_;
};

}  // namespace detail::pytorch
CACHING_ALLOCATOR_END_NAMESPACE
