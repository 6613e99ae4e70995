// The one rule for a run's verdict, for the run itself and for whoever reads its report.
#pragma once

#include <array>
#include <cstddef>

#include "stress/harness/trial/outcome.hpp"

namespace stress {

inline const char* ToString(Verdict verdict) { return kVerdictNames.at(static_cast<std::size_t>(verdict)); }

class Tally {
 public:
  void Add(Verdict verdict) { ++trials_.at(static_cast<std::size_t>(verdict)); }
  std::size_t operator[](Verdict verdict) const { return trials_.at(static_cast<std::size_t>(verdict)); }

 private:
  std::array<std::size_t, kTrialVerdicts> trials_{};
};

struct Standing {
  Tally tally;
  bool finished = true;
  bool failed = false;       // Outside any trial.
  bool interrupted = false;  // By a signal.
  bool has_budget = false;
  std::size_t left_out = 0;  // Cases.

  [[nodiscard]] Verdict verdict() const {
    if (tally[Verdict::kViolation] > 0) return Verdict::kViolation;
    if (!finished) return Verdict::kUnfinished;
    if (failed || tally[Verdict::kError] > 0) return Verdict::kError;
    if (tally[Verdict::kInconclusive] > 0) return Verdict::kInconclusive;
    // A budget may leave cases out. Nothing else may.
    const bool complete = left_out == 0 || (has_budget && !interrupted);
    return tally[Verdict::kClean] > 0 && complete ? Verdict::kClean : Verdict::kInterrupted;
  }
};

}  // namespace stress
