// Watching an allocator from outside: its CUDA calls, its mutexes, its sleeps and its host allocations.
#pragma once

#include <chrono>
#include <string_view>

#include "stress/runtime/interceptor.hpp"
#include "stress/runtime/sanitizer.hpp"
#include "stress/runtime/thread_state.hpp"

namespace proof {

class Probe : public harness::Interceptor {
 public:
  /// Before each step of a test's script.
  virtual void BeforeStep() {}
  /// Null for a try_lock, which waits for nothing.
  virtual void BeforeLock(const void* /*awaited_mutex*/) {}
  virtual void AfterLock(const void* /*mutex*/) {}
  virtual void AfterUnlock(const void* /*mutex*/) {}
  /// On the simulator a sleep takes no time. It only moves on the clock that the allocator reads.
  virtual void BeforeSleep() {}
  /// True makes operator new throw.
  virtual bool RefusesHostMemory() { return false; }
};

inline thread_local Probe* thread_probe = nullptr;
/// While this is set, no fault strikes the thread, and it keeps its turn unless it has to wait.
inline thread_local bool is_undisturbed = false;

/// The clock that a watched allocator reads on the simulator. With it, a wait that gives up is short and repeats
/// exactly. Gives the new time.
std::chrono::steady_clock::time_point AdvanceStageTime(std::chrono::nanoseconds step);
inline std::chrono::steady_clock::time_point StageTime() { return AdvanceStageTime({}); }
/// On that clock no sleep is shorter than this, as on a busy machine.
inline std::chrono::nanoseconds shortest_sleep = std::chrono::milliseconds(50);
/// What the allocator takes `ulimit -v` to be.
inline std::size_t address_limit = SIZE_MAX;

/// For the proof's own code. No probe sees it, and nor does ThreadSanitizer: the hand-overs between scheduled threads
/// would otherwise order all their accesses and so hide the allocator's races.
class Backstage {
  harness::InsideScope inside_;
  harness::Unseen unseen_;
  harness::ScopedValue<Probe*> no_probe_{thread_probe, nullptr};  // Not even in a callback that the simulator runs.
};

/// For a call into the allocator, which the probe and ThreadSanitizer both see.
class Onstage {
 public:
  explicit Onstage(Probe& probe);

 private:
  harness::ScopedInterceptor interceptor_;
  harness::ScopedValue<Probe*> probe_;
  harness::ScopedValue<bool> outside_{harness::layer_thread.inside, false};
  harness::Seen seen_;
};

/// For a fault that leaves no way back to the test, such as a deadlock.
[[noreturn]] void GiveUp(std::string_view why);

bool ObtainsMemory(const harness::Call& call);
bool ReleasesMemory(const harness::Call& call);
bool IsCallOnGraph(const harness::Call& call);
bool IsVirtualMemoryCall(const harness::Call& call);

}  // namespace proof
