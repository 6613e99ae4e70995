// Knows who holds each range and which jobs still use it, and notes each breach of the allocators' invariants.
// It sees only what any program could: CUDA calls, mutexes and results.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "tests/proof/event_log.hpp"
#include "tests/proof/memory_map.hpp"
#include "tests/proof/pending_work.hpp"
#include "tests/proof/probe.hpp"

namespace proof {

/// Free of addresses, so that one fault reads the same in every run.
using Problems = std::set<std::string>;

inline constexpr const char* kOfferedInUse = "a block was handed out while earlier work could still use it";
inline constexpr const char* kSlowUnderLock = "a driver allocation, release or wait happened under a cache's mutex";

/// What an allocator promises of one call.
enum class Promise {
  kNothing,
  kNoWait,              // It waits for no work, until the driver has refused it memory. But see AllowPause.
  kFitForHostFunction,  // It makes no CUDA call, waits for no mutex, and never sleeps.
};

class InvariantChecker final : public Probe {
 public:
  explicit InvariantChecker(PendingWork& work) : work_(work) {}

  /// The meddler, which may fail or delay what it sees, comes first. Null for none.
  void SetMeddler(Probe* meddler) { meddler_ = meddler; }
  /// The driver will run out of memory beyond this many bytes of one kind.
  void LimitMemory(std::size_t bytes, bool pinned);
  /// An allocation that must not wait may still sleep for this long, with no mutex held.
  void AllowPause(std::chrono::microseconds longest) { longest_pause_ = longest; }
  void Note(std::string problem) { log_.Add(*problems_.insert(std::move(problem)).first); }
  EventLog& Log() { return log_; }

  /// `ordered_after` are the jobs that the new owner is sure to follow.
  void Allocated(void* pointer, std::size_t bytes, int device, Jobs ordered_after);
  void Used(void* pointer, Jobs job) { map_.NoteUse(pointer, job); }
  void Freeing(void* pointer) { map_.LetGo(pointer); }
  void DeviceWasReset(int device) { map_.ResetDevice(device); }
  /// Both are for the calling thread.
  static void CallBegins(Promise promise);
  void CallReturned();

  /// The mutexes that are taken while this is on count as caches'. Reading an allocator's counters takes them all.
  void LearnCacheMutexes(bool on) { learning_ = on; }

  [[nodiscard]] const MemoryMap& Map() const { return map_; }
  /// Those that failed count too.
  [[nodiscard]] std::size_t DriverRequests() const { return driver_requests_; }
  [[nodiscard]] std::size_t DriverReleases() const { return driver_releases_; }
  [[nodiscard]] std::size_t Queries() const { return queries_; }
  [[nodiscard]] std::size_t Records() const { return records_; }
  [[nodiscard]] std::size_t Sleeps() const { return sleeps_; }
  /// Events recorded on a legacy stream, which holds up all blocking streams.
  [[nodiscard]] std::size_t Barriers() const { return barriers_; }
  [[nodiscard]] bool HasMeddled() const { return meddled_; }
  [[nodiscard]] bool IsMeddling() const { return meddled_ && meddler_ != nullptr; }
  Problems Verdict();

  void BeforeStep() override;
  cudaError_t Before(const harness::Call& call) override;
  void After(const harness::Call& call, cudaError_t result) override;
  void BeforeLock(const void* mutex) override;
  void AfterLock(const void* mutex) override;
  void AfterUnlock(const void* mutex) override;
  void BeforeSleep() override;
  bool RefusesHostMemory() override;

 private:
  void CountAction();
  [[nodiscard]] bool IsOutOfMemory(const harness::Call& call) const;
  [[nodiscard]] bool MayMeddle() const { return meddler_ != nullptr && !is_undisturbed; }
  void Waiting();
  void Pausing();
  void CallingOnGraph();
  void Releasing(const harness::Call& call);
  void Released(const void* pointer);
  void Obtained(const harness::Call& call);

  PendingWork& work_;
  Probe* meddler_ = nullptr;
  bool meddled_ = false;
  std::size_t limit_ = SIZE_MAX;
  bool limit_is_pinned_ = false;
  std::chrono::microseconds longest_pause_{0};
  MemoryMap map_;
  std::size_t driver_requests_ = 0;
  std::size_t driver_releases_ = 0;
  std::size_t queries_ = 0;
  std::size_t records_ = 0;
  std::size_t sleeps_ = 0;
  std::size_t barriers_ = 0;
  std::size_t actions_ = 0;
  bool learning_ = false;
  std::set<const void*> cache_mutexes_;
  std::set<const void*> held_in_slow_calls_;
  std::set<const void*> held_in_waits_;
  std::set<const void*> needed_without_wait_;
  Problems problems_;
  EventLog log_;
};

}  // namespace proof
