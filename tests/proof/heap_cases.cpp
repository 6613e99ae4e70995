// The states and races that only the heap has: splitting, merging, taking back, growing, moving pages and giving them
// up.
#include "tests/proof/fault_cases.hpp"
#include "tests/proof/race_cases.hpp"
#include "tests/proof/scripts.hpp"

namespace proof {
namespace {

constexpr std::size_t kHalf = kPage / 2;     // Cut to size.
constexpr std::size_t kQuarter = kPage / 4;  // Rounded to a class.

// In stream order, so that pinned memory too may be pending.
void* AllocateWithoutGrowth(Fixture& f, cudaStream_t stream, std::size_t units) {
  const std::size_t requests = f.DriverRequests();
  void* const block = f.AllocateAsync(stream, units);
  f.Expect(f.DriverRequests() == requests, "the heap not to grow");
  return block;
}

// --- States.

void IdlePageOnA(Fixture& f) { f.x = f.LeaveIdle(f.a, kPage); }
void PendingPageOnA(Fixture& f) { f.x = f.LeavePending(f.a, kPage); }

void TwoHalvesOnA(Fixture& f) {
  f.x = f.Allocate(f.a, kHalf);
  f.y = AllocateWithoutGrowth(f, f.a, kHalf);
}

// A wait for `far` ends the use of the first half, and not that of the second.
void PendingHalvesOnA(Fixture& f) {
  TwoHalvesOnA(f);
  f.Free(f.Use(f.x, f.a));
  f.GetStatistics();  // Makes an attached stream record its event.
  f.Order(f.far, f.a);
  f.Free(f.Use(f.y, f.a));
}

void PendingHalfOnA(Fixture& f) { f.x = f.LeavePending(f.a, kHalf); }

void HalvesPendingOnAAndB(Fixture& f) {
  f.x = f.Use(f.Allocate(f.a, kHalf), f.a);
  f.y = f.Use(f.Allocate(f.b, kHalf), f.b);
  FreeX(f);
  f.Free(f.y);
}

// One page, filled by blocks that two streams have finished with.
void Scatter(Fixture& f, std::size_t units) {
  std::vector<void*> blocks;
  while (blocks.size() < kPage / units) blocks.push_back(f.Allocate(blocks.size() % 2 == 0 ? f.a : f.b, units));
  for (void* const block : blocks) f.Free(block);
}

void PageScatteredOverCaches(Fixture& f) { Scatter(f, kHalf); }

// Four pages: pending, live, idle (x) and live (y).
void IdlePageBetweenLiveOnes(Fixture& f) {
  void* const pending = f.Use(f.Allocate(f.b, kPage), f.b);
  f.Allocate(f.a, kPage);
  f.x = f.Allocate(f.a, kPage);
  f.y = f.Allocate(f.a, kPage);
  f.Free(pending);
  FreeX(f);
}

void DriverHasOnePageMore(Fixture& f) {
  IdlePageBetweenLiveOnes(f);
  f.LimitDriverMemory(5 * kPage);
}

void LimitOfFivePages(Options& options) { options.max_total_bytes = 5 * kPage; }

// --- Steps.

void HalfOnA(Fixture& f) { f.Use(f.AllocateAsync(f.a, kHalf), f.a); }
void HalfOnB(Fixture& f) { f.Use(f.AllocateAsync(f.b, kHalf), f.b); }
void PageOnB(Fixture& f) { f.Use(f.AllocateAsync(f.b, kPage), f.b); }
void TwoPagesOnA(Fixture& f) { f.Expect(f.AllocateAsync(f.a, 2 * kPage) != nullptr, "room for two pages"); }
void PageMustFitOnB(Fixture& f) { f.Expect(f.AllocateAsync(f.b, kPage) != nullptr, "room for a page"); }
void FreeXInUse(Fixture& f) { f.Free(f.Use(f.x, f.a)); }

std::vector<FaultCase> Carving() {
  return {
      {"heap: split an idle block", IdlePageOnA, [](Fixture& f) { AllocateWithoutGrowth(f, f.b, kHalf); }},
      {"heap: split an own pending block", PendingPageOnA, [](Fixture& f) { AllocateWithoutGrowth(f, f.a, kHalf); }},
      {"heap: a small block, with an own large one pending", PendingPageOnA,
       [](Fixture& f) { f.AllocateAsync(f.a, kQuarter); }},
      {"heap: part of an own pending block, for the CPU", PendingPageOnA, [](Fixture& f) { f.Allocate(f.a, kHalf); }},
      {"heap: part of another stream's pending block", PendingPageOnA, HalfOnB},
      {"heap: merge own pending blocks", PendingHalvesOnA, [](Fixture& f) { AllocateWithoutGrowth(f, f.a, kPage); }},
      {"heap: merge an own pending block with a free range", PendingHalfOnA,
       [](Fixture& f) { AllocateWithoutGrowth(f, f.a, kPage); }},
      {"heap: an own pending block lies beside another stream's", HalvesPendingOnAAndB, PageOnA},
      {"heap: FreeAsync of a block that was merged while pending",
       [](Fixture& f) {
         PendingHalvesOnA(f);
         f.x = AllocateWithoutGrowth(f, f.a, kPage);
         f.Synchronize(f.far);
       },
       [](Fixture& f) { f.FreeAsync(f.x, f.b); }},
      {"heap: carve another stream's pending block, waiting in stream", PendingPageOnA,
       [](Fixture& f) { AllocateWithoutGrowth(f, f.b, kHalf); }, WaitInStream},
      {"heap: merge another stream's pending blocks, waiting in stream", PendingHalvesOnA,
       [](Fixture& f) { AllocateWithoutGrowth(f, f.b, kPage); }, WaitInStream},
  };
}

std::vector<FaultCase> Sizing() {
  return {
      {"heap: take back other caches' finished blocks", PageScatteredOverCaches,
       [](Fixture& f) { AllocateWithoutGrowth(f, cudaStreamLegacy, kPage); }},
      {"heap: take back small blocks of another class", [](Fixture& f) { Scatter(f, kQuarter); },
       [](Fixture& f) { AllocateWithoutGrowth(f, cudaStreamLegacy, kQuarter / 2); }},
      {"heap: take back a finished block beside a pending one",
       [](Fixture& f) {
         TwoHalvesOnA(f);
         FreeX(f);
         f.GetStatistics();
         f.Free(f.Use(f.y, f.a));
       },
       PageOnB},
      {"heap: grow by several pages", Nothing, [](Fixture& f) { f.Allocate(f.a, 5 * kPage); }},
      {"heap: grow beside an own pending block", PendingPageOnA, TwoPagesOnA},
      {"heap: move an idle page", IdlePageBetweenLiveOnes,
       [](Fixture& f) {
         const std::size_t releases = f.DriverReleases();
         f.Allocate(f.a, 2 * kPage);
         f.Expect((f.DriverReleases() > releases) == HasPages(f), "a page to move, but no segment");
       }},
      {"heap: out of memory until an idle page goes", DriverHasOnePageMore, TwoPagesOnA},
      {"heap: at the hard limit until an idle page goes", IdlePageBetweenLiveOnes, TwoPagesOnA, LimitOfFivePages},
      {"heap: out of memory until pending blocks merge",
       [](Fixture& f) {
         HalvesPendingOnAAndB(f);
         f.LimitDriverMemory(kPage);
       },
       PageMustFitOnB},
      {"heap: Trim of a page that two streams still use", HalvesPendingOnAAndB,
       [](Fixture& f) {
         Flush(f);
         f.Expect(!f.Exists(f.x), "the page to be released");
       }},
      {"heap: Trim of a page with a live block",
       [](Fixture& f) {
         TwoHalvesOnA(f);
         FreeXInUse(f);
       },
       Flush},
      {"heap: Trim down to one page", IdlePageBetweenLiveOnes, [](Fixture& f) { f.Trim(kPage); }},
  };
}

}  // namespace

std::vector<FaultCase> HeapFaultCases() { return Suiting(Suits::kHeapOfPageUnits, Joined({Carving(), Sizing()})); }

std::vector<RaceCase> HeapRaceCases() {
  return Suiting<RaceCase>(
      Suits::kHeapOfPageUnits,
      {
          {"heap: two streams split one idle block", IdlePageOnA, {HalfOnA, HalfOnB}},
          {"heap: two threads split one pending block", PendingPageOnA, {HalfOnA, HalfOnA}},
          {"heap: splitting a pending block against another stream's miss", PendingPageOnA, {HalfOnA, HalfOnB}},
          {"heap: merging against the stream's progress and a miss",
           PendingHalvesOnA,
           {PageOnA,
            [](Fixture& f) {
              f.Synchronize(f.far);
              HalfOnB(f);
            }}},
          {"heap: merging against flush", PendingHalvesOnA, {PageOnA, Flush}},
          {"heap: a free against taking its neighbour back",
           [](Fixture& f) {
             TwoHalvesOnA(f);
             f.Free(f.y);
           },
           {FreeXInUse, PageOnB}},
          {"heap: two misses take the same blocks back", PageScatteredOverCaches, {PageOnA, PageOnB}},
          {"heap: two streams grow it", Nothing, {PageOnA, PageOnB}},
          {"heap: growing against flush", PendingPageOnA, {TwoPagesOnA, Flush}},
          {"heap: moving a page against a request for it", IdlePageBetweenLiveOnes, {TwoPagesOnA, HalfOnB}},
          {"heap: moving a page against flush", IdlePageBetweenLiveOnes, {TwoPagesOnA, Flush}},
          {"heap: running out of memory against flush", DriverHasOnePageMore, {TwoPagesOnA, Flush}},
          {"heap: two allocations for the driver's last pages", DriverHasOnePageMore, {TwoPagesOnA, PageMustFitOnB}},
          {"heap: two allocations for the last pages under the hard limit",
           IdlePageBetweenLiveOnes,
           {TwoPagesOnA, PageMustFitOnB},
           LimitOfFivePages},
          {"heap: waiting in stream against the owner's own carving", PendingPageOnA, {HalfOnA, HalfOnB}, WaitInStream},
          {"heap: splitting, growing and flush", PendingPageOnA, {HalfOnA, PageOnB, Flush}},
      });
}

}  // namespace proof
