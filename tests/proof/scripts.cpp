#include "tests/proof/scripts.hpp"

#include <map>
#include <string>

namespace proof {
namespace {

constexpr int kMostMisses = 100;
constexpr std::size_t kLongQueueBytes = std::size_t{32} << 20U;

void LeaveQuietLists(Scene& s) {
  s.x = s.Allocate(s.a, kLarge);
  s.LeavePending(s.b, kLarge);
  FreeX(s);
  s.Detach(s.a);
  s.Detach(s.b);
  s.far = s.NewStream(0);
}

// The quiet lists have no block of the size that is asked for, so only a sweep queries their events.
int CountMissesBeforeSweep(const Variant& variant) {
  Scene trial(variant, SceneOptions());
  LeaveQuietLists(trial);
  const std::size_t queries = trial.Queries();
  int misses = 0;
  for (; misses < kMostMisses && trial.Queries() == queries; ++misses) MissOnFar(trial);
  trial.Conclude();
  return misses - 1;
}

}  // namespace

void SweepIsDue(Scene& s) {
  static std::map<std::string, int> misses_by_variant;
  int& misses = misses_by_variant[s.GetVariant().name];
  if (misses == 0) misses = CountMissesBeforeSweep(s.GetVariant());
  s.Expect(misses + 1 < kMostMisses, "a sweep that queries the events of quiet lists");
  LeaveQuietLists(s);
  for (int miss = 0; miss < misses; ++miss) MissOnFar(s);
}

void ReleaseQueueIsLong(Scene& s) {
  s.Attach(s.a);
  s.x = s.Allocate(s.a, kLongQueueBytes);
  s.DestroyStream(s.a);
  FreeX(s);
  s.far = s.NewStream(0);
}

void RoomForLongQueue(Options& options) { options.max_total_bytes += kLongQueueBytes; }

}  // namespace proof
