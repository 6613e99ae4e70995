// The record of a whole run.
#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <vector>

#include "stress/harness/cli/options.hpp"
#include "stress/harness/cli/rank.hpp"
#include "stress/harness/trial/outcome.hpp"

namespace stress {

struct TrialResult {
  TrialSpec spec;
  Outcome outcome;
  std::string rerun;  // A shell command.
};

/// A scenario that was chosen but cannot run on this runtime.
struct Skip {
  std::string scenario;
  std::string reason;
};

class Tally {
 public:
  void Add(Verdict verdict) { ++trials_.at(static_cast<std::size_t>(verdict)); }
  std::size_t operator[](Verdict verdict) const { return trials_.at(static_cast<std::size_t>(verdict)); }

  /// A run is clean only if it showed something, and every trial that was allowed to finish did.
  [[nodiscard]] Verdict Worst() const {
    for (const Verdict verdict : {Verdict::kViolation, Verdict::kError, Verdict::kInconclusive, Verdict::kClean}) {
      if ((*this)[verdict] > 0) return verdict;
    }
    return Verdict::kInterrupted;
  }

 private:
  std::array<std::size_t, kVerdictNames.size()> trials_{};
};

inline const char* ToString(Verdict verdict) { return kVerdictNames.at(static_cast<std::size_t>(verdict)); }

struct Run {
  Rank rank;
  TrialSpec common;
  harness::RuntimeInfo runtime;
  std::vector<Skip> skipped;
  std::size_t planned = 0;
  std::vector<TrialResult> results;  // In the order that they ended.
  Tally tally;
  bool interrupted = false;

  [[nodiscard]] Verdict verdict() const { return tally.Worst(); }

  [[nodiscard]] ExitStatus exit_status() const {
    if (verdict() == Verdict::kClean) return kExitClean;
    return verdict() == Verdict::kViolation ? kExitViolation : kExitBadUsageOrEnvironment;
  }
};

}  // namespace stress
