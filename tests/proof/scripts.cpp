#include "tests/proof/scripts.hpp"

#include <map>
#include <string>

namespace proof {
namespace {

constexpr int kMostMisses = 100;
constexpr std::size_t kLongQueueBytes = std::size_t{32} << 20U;

void LeaveQuietCaches(Fixture& f) {
  f.x = f.Allocate(f.a, kLarge);
  f.LeavePending(f.b, kLarge);
  FreeX(f);
  f.Detach(f.a);
  f.Detach(f.b);
  f.far = f.NewStream(0);
}

// The quiet caches have no block of the size that is asked for, so only a sweep queries their events.
int CountMissesBeforeSweep(const Variant& variant) {
  Fixture trial(variant, FixtureOptions());
  LeaveQuietCaches(trial);
  const std::size_t queries = trial.Queries();
  int misses = 0;
  for (; misses < kMostMisses && trial.Queries() == queries; ++misses) MissOnFar(trial);
  trial.Conclude();
  return misses - 1;
}

}  // namespace

void SweepIsDue(Fixture& f) {
  static std::map<std::string, int> misses_by_variant;
  int& misses = misses_by_variant[f.GetVariant().Name()];
  if (misses == 0) misses = CountMissesBeforeSweep(f.GetVariant());
  f.Expect(misses + 1 < kMostMisses, "a sweep that queries the events of quiet caches");
  LeaveQuietCaches(f);
  for (int miss = 0; miss < misses; ++miss) MissOnFar(f);
}

void DeferredFreesAreMany(Fixture& f) {
  f.Attach(f.a);
  f.x = f.Allocate(f.a, kLongQueueBytes / f.GetVariant().unit);
  f.DestroyStream(f.a);
  FreeX(f);
  f.far = f.NewStream(0);
}

void RoomForDeferredFrees(Options& options) { options.max_total_bytes += kLongQueueBytes; }

}  // namespace proof
