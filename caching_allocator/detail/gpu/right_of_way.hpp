// The driver starves calls that allocate memory or create an event, for as long as other threads record events without
// pause. So frees step aside for such a call once it has taken long. No block's safety depends on anything in here.
#pragma once

#include <atomic>
#include <chrono>

#include "../base/lock_free.hpp"
#include "../base/os.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// A scope around one such call. The driver is the whole process's, and so is this state.
class RightOfWay {
 public:
  RightOfWay() {
    state_.asked_at.store(Clock::now());
    ++state_.holders;
  }
  RightOfWay(const RightOfWay&) = delete;
  RightOfWay& operator=(const RightOfWay&) = delete;
  ~RightOfWay() { --state_.holders; }

  [[nodiscard]] static bool IsHeld() { return state_.holders.load(std::memory_order_relaxed) != 0; }

  // The caller holds no mutex. The clock ends the wait, whatever the driver does.
  [[gnu::noinline]] static void StepAside() {
    PollUntil(After(kWindow), [] { return !IsHeld() || !IsInWindow(); });
  }

 private:
  using Clock = std::chrono::steady_clock;

  static constexpr std::chrono::microseconds kUsualCall{200};
  static constexpr std::chrono::milliseconds kWindow{1};

  // Most calls need no help. Others are slow in themselves, as pinning is, and may follow one another. So frees step
  // aside for only a quarter of the time. The clock picks which quarter, so that they all do so together.
  static bool IsInWindow() {
    const Deadline now = Clock::now();
    return now - state_.asked_at.load() >= kUsualCall && now.time_since_epoch() % (4 * kWindow) < kWindow;
  }

  struct alignas(kCacheLine) State {
    std::atomic<int> holders;
    std::atomic<Deadline> asked_at;  // By the latest holder.
  };

  static inline State state_{{0}, {Deadline{}}};
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
