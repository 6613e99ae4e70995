// Faults and races while the frees of a plain stream share a fence that is not recorded yet.
#include "tests/proof/fault_cases.hpp"
#include "tests/proof/race_cases.hpp"
#include "tests/proof/scripts.hpp"

namespace proof {
namespace {

// --- States.

void Warm(Fixture& f, cudaStream_t stream) { f.Require(f.Warm(stream), "frees that share a fence"); }

void UseX(Fixture& f, cudaStream_t stream) {
  Warm(f, stream);
  f.x = f.Use(f.AllocateAsync(stream), stream);
}

void FreeWithoutRecord(Fixture& f, void* block) {
  const std::size_t records = f.Records();
  FreeInContext(f, block);
  f.Require(f.Records() == records, "a free that records nothing");
}

void FreeXWithoutRecord(Fixture& f) { FreeWithoutRecord(f, f.x); }

// `x` is in use, and already has the shared fence.
void XOnA(Fixture& f) { UseX(f, f.a); }

void PendingX(Fixture& f) {
  XOnA(f);
  FreeXWithoutRecord(f);
}

void PendingOnDeadStream(Fixture& f) {
  PendingX(f);
  f.DestroyStream(f.a);
}

void WantedX(Fixture& f) {
  PendingX(f);
  f.GetStatistics();
}

// `y` is pending under the shared fence. `x` is live and unused, and has that fence too.
void PendingYAndLiveX(Fixture& f, cudaStream_t stream) {
  f.x = f.AllocateAsync(stream);
  f.y = f.AllocateAsync(stream);
  f.Free(f.x);
  f.Free(f.y);
  Warm(f, stream);
  f.x = f.AllocateAsync(stream);
  f.y = f.Use(f.AllocateAsync(stream), stream);
  FreeWithoutRecord(f, f.x);
  FreeWithoutRecord(f, f.y);
  f.y = f.AllocateAsync(stream);
  f.x = f.AllocateAsync(stream);
  FreeWithoutRecord(f, f.y);
}

void BothOnA(Fixture& f) { PendingYAndLiveX(f, f.a); }

void BothOnOwnStream(Fixture& f) {
  PendingYAndLiveX(f, cudaStreamPerThread);
  f.Use(f.x, cudaStreamPerThread);
}

// The stream has its streak, but the free of a block with two streams has recorded its fence. The free of `x` opens the
// next.
void XBetweenFences(Fixture& f) {
  XOnA(f);
  f.y = f.AllocateAsync(f.a);
  f.RecordStream(f.y, f.b);
  f.Free(f.y);
}

// `x` is live and unused, but its previous user is still at work.
void InheritedX(Fixture& f) {
  PendingX(f);
  f.x = f.AllocateAsync(f.a);
}

// `y` is pending under the shared fence, and leaves the cap no room for the block in `handed_over`.
void CapIsNearlyFull(Fixture& f) {
  const std::size_t cap = (std::size_t{4} << 20U) / f.GetVariant().unit;
  f.handed_over = f.Allocate(f.b, cap);
  f.SetCap(cap);
  BothOnA(f);
}

// With bins, a miss then drains for `y` and releases nothing. A release would end all work, and so hide a wrong join.
void NoMemoryButY(Fixture& f) {
  BothOnA(f);
  f.LimitDriverMemory(2 * kSmall);
}

// --- Steps.

void FillCap(Fixture& f) { f.Free(f.handed_over); }
void UseAndFreeX(Fixture& f) { FreeInContext(f, f.Use(f.x, f.a)); }
void CycleInOrderOnA(Fixture& f) { f.Free(f.Use(f.AllocateAsync(f.a), f.a)); }
void AttachA(Fixture& f) { f.Attach(f.a); }
void Count(Fixture& f) { f.GetStatistics(); }
void LowerCap(Fixture& f) { f.SetCap(0); }
void FreeXOnB(Fixture& f) { f.FreeAsync(f.x, f.b); }

void AttachAndFree(Fixture& f) {
  AttachA(f);
  UseAndFreeX(f);
}

void AttachFreeAndDetach(Fixture& f) {
  AttachAndFree(f);
  f.Detach(f.a);
}

void FreeXAndDestroyA(Fixture& f) {
  UseAndFreeX(f);
  DestroyA(f);
}

void UseXAndCapture(Fixture& f) {
  f.Use(f.x, f.a);
  f.BeginCapture(f.a);
}

void FreeXInCapture(Fixture& f) {
  UseXAndCapture(f);
  UseAndFreeX(f);
  f.EndCapture();
  f.DestroyGraph();
}

void FreeXAfterUseOnB(Fixture& f) {
  ShareX(f, f.b);
  UseAndFreeX(f);
}

void LeavePendingAndExit(Fixture& f) {
  UseX(f, cudaStreamPerThread);
  FreeXWithoutRecord(f);
}

// More than is free while any small block is cached, and on the heap a whole page.
void RunOutOfMemory(Fixture& f) {
  const std::size_t units = f.GetVariant().IsHeap() ? 4 * kSmall : kLarge;
  f.LimitDriverMemory(units);
  f.Allocate(f.b, units);
}

// Enough misses for the sweeps that ask for a quiet cache's blocks.
void Sweep(Fixture& f) {
  constexpr int kMisses = 200;
  const harness::ScopedValue undisturbed(is_undisturbed, true);
  for (int miss = 0; miss < kMisses; ++miss) f.Allocate(f.b, f.GetVariant().IsHeap() ? 1 : kLarge);
}

void SweptY(Fixture& f) {
  BothOnA(f);
  Sweep(f);
}

template <typename Case>
std::vector<Case> WithRoomToShare(std::vector<Case> cases) {
  for (Case& one : cases) one.configure = RoomToShare;
  return Suiting(Suits::kSharing, std::move(cases));
}

}  // namespace

std::vector<FaultCase> SharingFaultCases() {
  using Kind = FaultCase::Kind;
  const std::vector<FaultCase> on_created_streams = WithRoomToShare<FaultCase>({
      {"shared fence: a free that has joined it", XOnA, FreeXWithoutRecord},
      {"shared fence: a free that opens it", XBetweenFences, FreeXWithoutRecord},
      {"shared fence: another stream wants the block", PendingX, AllocateOnB},
      {"shared fence: the CPU wants the block", PendingX, [](Fixture& f) { f.Allocate(f.a); }},
      {"shared fence: the stream's next call records it", WantedX, CycleInOrderOnA},
      {"shared fence: a free once it is wanted",
       [](Fixture& f) {
         BothOnA(f);
         Count(f);
       },
       UseAndFreeX},
      {"shared fence: flush", BothOnA, Flush},
      {"shared fence: flush after the stream's end", PendingOnDeadStream, Flush},
      {"shared fence: a free after a drain",
       [](Fixture& f) {
         BothOnA(f);
         Flush(f);
       },
       UseAndFreeX},
      {"shared fence: flush after a sweep", SweptY, Flush},
      {"shared fence: a free after a sweep", SweptY,
       [](Fixture& f) {
         const std::size_t records = f.Records();
         UseAndFreeX(f);
         f.Require(f.Records() > records, "the sweep to have asked for the fence");
       }},
      {"shared fence: out of memory after the stream's end", PendingOnDeadStream,
       [](Fixture& f) {
         const std::size_t releases = f.DriverReleases();
         RunOutOfMemory(f);
         f.Expect(!f.Exists(f.x) || f.DriverReleases() > releases, "the stranded block to be released");
       }},
      {"shared fence: a lowered cap", BothOnA,
       [](Fixture& f) {
         LowerCap(f);
         UseAndFreeX(f);
       }},
      {"shared fence: the free that finds the cap full", CapIsNearlyFull,
       [](Fixture& f) {
         FillCap(f);
         f.Require(f.PendingBytes() == 0, "the fence's block to be released");
       }},
      {"shared fence: attach and detach", BothOnA, AttachFreeAndDetach},
      {"shared fence: a free after the stream was detached and destroyed",
       [](Fixture& f) {
         XOnA(f);
         AttachA(f);
         DestroyA(f);
       },
       FreeXInContext},
      {"shared fence: a free in a capture",
       [](Fixture& f) {
         BothOnA(f);
         UseXAndCapture(f);
       },
       UseAndFreeX},
      {"shared fence: an allocation in a capture",
       [](Fixture& f) {
         PendingX(f);
         f.BeginCapture(f.a);
       },
       CycleInOrderOnA},
      {"shared fence: flush in a capture",
       [](Fixture& f) {
         BothOnA(f);
         f.BeginCapture(f.a);
       },
       Flush},
      {"shared fence: FreeAsync on another stream", InheritedX, FreeXOnB},
      {"shared fence: FreeIdle", InheritedX, FreeXIdle},
      {"shared fence: RecordStream", BothOnA, FreeXAfterUseOnB},
      {"shared fence: an allocation after a reset",
       [](Fixture& f) {
         BothOnA(f);
         f.ResetDevice(0);
         f.a = f.NewStream(0);
       },
       CycleInOrderOnA, nullptr, Kind::kResetsDevice},
      {"shared fence: the destructor", PendingOnDeadStream, [](Fixture& f) { f.DestroyAllocator(); }, nullptr,
       Kind::kDestroysAllocator},
  });
  const std::vector<FaultCase> on_own_streams = WithRoomToShare<FaultCase>({
      {"shared fence: another thread frees a per-thread block", BothOnOwnStream,
       [](Fixture& f) { OnAnotherThread(f, FreeXInContext); }},
      {"shared fence: the thread exits", Nothing, [](Fixture& f) { OnAnotherThread(f, LeavePendingAndExit); }},
  });
  return Joined({on_created_streams, Suiting(Suits::kSharingOnHeap, on_own_streams)});
}

std::vector<RaceCase> SharingRaceCases() {
  const std::vector<RaceCase> on_created_streams = WithRoomToShare<RaceCase>({
      {"a sharing free against a steal", BothOnA, {UseAndFreeX, AllocateOnB}},
      {"a free that opens a shared fence against a steal", XBetweenFences, {FreeXInContext, AllocateOnB}},
      {"a sharing free against a drain for its fence", BothOnA, {UseAndFreeX, Flush}},
      {"a reuse against a drain for its fence", PendingX, {CycleInOrderOnA, Flush}},
      {"a sharing free against a sweep", BothOnA, {UseAndFreeX, Sweep}},
      {"a sharing free against running out of memory", BothOnA, {UseAndFreeX, RunOutOfMemory}},
      {"a sharing free against a lowered cap", BothOnA, {UseAndFreeX, LowerCap}},
      {"a sharing free against a free that finds the cap full", CapIsNearlyFull, {UseAndFreeX, FillCap}},
      {"a sharing free against statistics", BothOnA, {UseAndFreeX, Count}},
      {"a sharing free against attach", BothOnA, {UseAndFreeX, AttachA}},
      {"a sharing free against a wait for its fence", NoMemoryButY, {UseAndFreeX, AllocateOnB}},
      {"attach and a free against a wait for the fence", NoMemoryButY, {AttachAndFree, AllocateOnB}},
      {"attach and detach against a drain", BothOnA, {AttachFreeAndDetach, Flush}},
      {"a sharing stream's end against a drain", BothOnA, {FreeXAndDestroyA, Flush}},
      {"a capture's start against a drain", BothOnA, {FreeXInCapture, Flush}},
      {"a free in a capture against a wait for the fence", NoMemoryButY, {FreeXInCapture, AllocateOnB}},
      {"FreeAsync of a block with a shared fence against a steal", InheritedX, {FreeXOnB, AllocateOnB}},
      {"FreeIdle of a block with a shared fence against a drain", BothOnA, {FreeXIdle, Flush}},
      {"RecordStream of a block with a shared fence against a drain", BothOnA, {FreeXAfterUseOnB, Flush}},
      {"two allocations after a reset has ended a shared fence",
       [](Fixture& f) {
         BothOnA(f);
         f.ResetDevice(0);
         f.a = f.NewStream(0);
         f.b = f.NewStream(0);
       },
       {CycleInOrderOnA, AllocateOnB}},
  });
  const std::vector<RaceCase> on_own_streams = WithRoomToShare<RaceCase>({
      {"another thread's free of a per-thread block against a drain", BothOnOwnStream, {FreeXInContext, Flush}},
      {"a sharing thread's exit against a flush",
       Nothing,
       {[](Fixture& f) {
          f.Warm(cudaStreamPerThread);
          f.Free(f.Use(f.AllocateAsync(cudaStreamPerThread), cudaStreamPerThread));
        },
        Flush}},
  });
  return Joined({on_created_streams, Suiting(Suits::kSharingOnHeap, on_own_streams)});
}

}  // namespace proof
