// Pauses and failures in the CUDA calls that an allocator makes.
#pragma once

#include <cstdint>
#include <utility>

#include "stress/common/random.hpp"
#include "stress/harness/trial/epoch.hpp"
#include "stress/runtime/interceptor.hpp"

namespace stress {

/// Serves one thread. It pauses and fails only between Begin and End, so the harness's own calls are left alone.
/// It also tells the trial of the memory that the thread gets from the driver.
class FaultInjector final : public harness::Interceptor {
 public:
  /// What happened below the allocator during one call to it.
  struct Observed {
    bool called_cuda = false;
    bool injected = false;
    bool out_of_memory = false;
  };

  FaultInjector(Epoch& epoch, int thread, std::uint64_t seed)
      : jitter_(epoch.trial().spec().jitter),
        fault_rate_(epoch.trial().spec().fault_rate),
        beside_captures_(epoch.plan().captures),
        activity_(epoch.trial().activity(thread)),
        tracker_(epoch.trial().tracker()),
        random_(seed) {}

  void Begin(bool may_fail) {
    active_ = true;
    may_fail_ = may_fail;
  }
  Observed End() {
    active_ = false;
    return std::exchange(observed_, {});
  }

  cudaError_t Before(const harness::Call& call) override;
  void After(const harness::Call& call, cudaError_t result) override;

 private:
  bool Fails(const harness::Call& call);
  void NoteSuccess(const harness::Call& call);

  const bool jitter_;
  const double fault_rate_;
  const bool beside_captures_;
  Activity& activity_;
  AllocationTracker& tracker_;
  Random random_;
  bool active_ = false;
  bool may_fail_ = false;
  Observed observed_;
};

}  // namespace stress
