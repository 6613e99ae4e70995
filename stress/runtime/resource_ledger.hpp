// What the program holds, and how much it may hold.
#pragma once

#include <array>
#include <atomic>
#include <climits>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "stress/runtime/contexts.hpp"
#include "stress/runtime/mapping.hpp"
#include "stress/runtime/runtime.hpp"

namespace harness {

class ResourceLedger {
 public:
  enum Kind : std::uint8_t { kEvent, kStream, kDeviceBlock, kPinnedBlock };
  struct Item {
    Kind kind;
    int device;
    std::size_t bytes;
    ContextHandle context = nullptr;  // Once listed, null if it ends with the primary context.
  };

  /// Empties the ledger and lifts the limits. Rates are measured through the cuda back end, so there events and
  /// streams are only tallied, with no lock, until a context is added. The price is that resetting one GPU forgets
  /// those of all.
  void Restart(bool itemise_handles);
  [[nodiscard]] bool Itemises(Kind kind) const {
    return kind >= kDeviceBlock || itemise_handles_.load(std::memory_order_relaxed);
  }
  void Tally(Kind kind, int change);

  /// False, with nothing charged, if the item would exceed a limit.
  bool Charge(const Item& item);
  void Refund(const Item& item);
  void List(const void* handle, const Item& item);
  std::optional<Item> Unlist(const void* handle);

  /// What is listed under a context that was not added counts as the primary's.
  void AddContext(ContextHandle context, ContextKind kind);
  void ForgetContext(ContextHandle context);
  void ForgetPrimary(int device);

  void Limit(std::size_t device_bytes, std::size_t pinned_bytes);
  void ClampToLimit(int device, std::size_t* free, std::size_t* total);
  void LimitMapping(MappingSupport support) { mapping_.store(support, std::memory_order_relaxed); }
  [[nodiscard]] MappingSupport Mapping() const { return mapping_.load(std::memory_order_relaxed); }
  void LimitDriverVersion(int version) { driver_version_.store(version, std::memory_order_relaxed); }
  [[nodiscard]] int DriverVersion() const { return driver_version_.load(std::memory_order_relaxed); }
  Resources Outstanding();

 private:
  /// A cache line to itself, and a thread to itself unless there are more threads than tallies.
  struct alignas(128) ThreadTally {
    std::array<std::atomic<std::int64_t>, 2> handles{};  // By Kind.
  };

  std::size_t& BytesCharged(const Item& item);
  void RefundLocked(const Item& item);
  template <typename Predicate>
  void ForgetLocked(Predicate matches);
  std::size_t Tallied(Kind kind) const;
  void ClearTallies();

  std::atomic<bool> itemise_handles_{false};
  std::atomic<MappingSupport> mapping_{MappingSupport::kFull};
  std::atomic<int> driver_version_{INT_MAX};
  std::array<ThreadTally, 256> tallies_;
  std::atomic<std::size_t> threads_seen_{0};

  std::mutex mutex_;  // Guards all that follows.
  std::unordered_map<const void*, Item> items_;
  std::map<ContextHandle, ContextKind> contexts_;
  std::array<std::size_t, 4> counts_{};  // By Kind.
  std::map<int, std::size_t> device_bytes_;
  std::size_t pinned_bytes_ = 0;
  std::size_t device_limit_ = SIZE_MAX;
  std::size_t pinned_limit_ = SIZE_MAX;
};

/// Never destroyed, because allocators free memory while the process exits.
ResourceLedger& TheLedger();

}  // namespace harness
