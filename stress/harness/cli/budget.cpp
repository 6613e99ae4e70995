#include "stress/harness/cli/budget.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>
#include <tuple>

#include "stress/harness/trial/scenario.hpp"

namespace stress {
namespace {

constexpr std::string_view kDeviceRace = "device-reuse";
constexpr std::string_view kPinnedRace = "pinned-migration";
constexpr int kPinnedRaceStreams = 16;

/// What can go wrong in any program comes before what needs a call beyond CUB's. The rest follow as they were chosen.
constexpr std::array<std::string_view, 8> kMostTelling{kDeviceRace, kPinnedRace,     "cross-thread", "churn",
                                                       "pressure",  "record-stream", "split-merge",  "graphs"};

// On a GPU either race shows within this. Its own trial gets up to four times as long.
constexpr double kShortestTrial = 0.5;
constexpr double kLongestRaceTrial = 2;
constexpr double kRaceShareOfBudget = 0.1;

// Seconds before the end of a budget of kFullMarginsFrom or more. A shorter one has down to half of each.
constexpr double kFullMarginsFrom = 20;
constexpr double kStopMargin = 2;
constexpr double kKillMargin = 1;
constexpr double kAbandonMargin = 0.6;  // Left for the summary and the report.

constexpr std::size_t kOverheadsKept = 3;

}  // namespace

Budget::Budget(const Options& options) : options_(options), seconds_(options.budget.value_or(0)) {}

std::size_t Budget::Arrange(std::vector<TrialSpec>& cases) const {
  std::vector<int> threads = options_.threads;
  std::sort(threads.begin(), threads.end());
  // The device race is quickest between two threads, and the pinned one needs a crowd.
  const auto fewest = std::min(std::upper_bound(threads.begin(), threads.end(), 1), threads.end() - 1);
  const auto hunts_race = [&](const TrialSpec& spec) {
    return (spec.scenario->name == kDeviceRace && spec.threads == *fewest) ||
           (spec.scenario->name == kPinnedRace && spec.threads == threads.back());
  };
  // After the races, every other scenario once at the middle thread count. Then the rest, with the most threads first.
  const auto place = [&](const TrialSpec& spec) {
    const std::string_view name = spec.scenario->name;
    const bool is_first = name != kDeviceRace && name != kPinnedRace && spec.threads == threads[threads.size() / 2];
    return std::tuple(!hunts_race(spec), !is_first, hunts_race(spec) ? 0 : -spec.threads,
                      std::find(kMostTelling.begin(), kMostTelling.end(), name));
  };
  std::stable_sort(cases.begin(), cases.end(),
                   [&](const TrialSpec& left, const TrialSpec& right) { return place(left) < place(right); });

  for (TrialSpec& spec : cases) {
    // A hang must show before the budget ends.
    if (!options_.timeout_given) spec.timeout = std::clamp(seconds_ / 2, 5.0, spec.timeout);
    if (hunts_race(spec) && spec.scenario->name == kPinnedRace && options_.common.streams == 0) {
      spec.streams = std::max(kPinnedRaceStreams, 2 * spec.runtime.devices);
    }
  }
  return std::max<std::size_t>(static_cast<std::size_t>(std::count_if(cases.begin(), cases.end(), hunts_race)), 1);
}

std::optional<double> Budget::LengthOf(bool required, std::size_t trials_left) const {
  const double left = std::chrono::duration<double>(deadline().stop - std::chrono::steady_clock::now()).count();
  const double shortest = options_.seconds_given ? options_.common.seconds : kShortestTrial;
  // The overhead is only a guess, and without a required trial the run is lost anyway.
  if (left < shortest + (required ? 0 : Overhead())) return std::nullopt;
  if (options_.seconds_given) return shortest;

  const double rounds = std::ceil(static_cast<double>(trials_left) / options_.jobs);
  double length = (left / rounds) - Overhead();
  if (required) {
    const double room_for_both = (left / 2) - Overhead();
    length = std::max(length, std::min({kRaceShareOfBudget * seconds_, kLongestRaceTrial, room_for_both}));
  }
  return std::max(std::floor(length * 10) / 10, shortest);
}

void Budget::NoteOverhead(double seconds) {
  overheads_.push_back(std::max(seconds, 0.0));
  if (overheads_.size() > kOverheadsKept) overheads_.pop_front();
}

// The median, because one scenario that is slow to end says little about the next.
double Budget::Overhead() const {
  std::vector<double> sorted(overheads_.begin(), overheads_.end());
  std::sort(sorted.begin(), sorted.end());
  return sorted.empty() ? 0 : sorted[sorted.size() / 2];
}

Deadline Budget::deadline() const {
  const double scale = std::clamp(seconds_ / kFullMarginsFrom, 0.5, 1.0);
  const auto before_end = [&](double margin) {
    const std::chrono::duration<double> time(seconds_ - (scale * margin));
    return start_ + std::chrono::duration_cast<std::chrono::steady_clock::duration>(time);
  };
  return {before_end(kStopMargin), before_end(kKillMargin), before_end(kAbandonMargin), 2 * (1 + Overhead())};
}

}  // namespace stress
