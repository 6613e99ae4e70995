// Pauses and failures in the CUDA calls that an allocator makes.
#pragma once

#include <cstdint>
#include <utility>

#include "stress/common/random.hpp"
#include "stress/harness/trial/activity.hpp"
#include "stress/harness/trial/outcome.hpp"
#include "stress/runtime/interceptor.hpp"

namespace stress {

/// Serves one thread. It acts only between Begin and End, so the harness's own calls are left alone.
class FaultInjector final : public harness::Interceptor {
 public:
  /// What happened below the allocator during one call to it.
  struct Observed {
    bool injected = false;
    bool out_of_memory = false;
    bool fresh_memory = false;
  };

  FaultInjector(const TrialSpec& spec, Activity& activity, std::uint64_t seed)
      : jitter_(spec.jitter), fault_rate_(spec.fault_rate), activity_(activity), random_(seed) {}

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
  const bool jitter_;
  const double fault_rate_;
  Activity& activity_;
  Random random_;
  bool active_ = false;
  bool may_fail_ = false;
  Observed observed_;
};

}  // namespace stress
