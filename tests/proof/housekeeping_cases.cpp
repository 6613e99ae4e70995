// The operations that neither allocate nor free for a caller, and what follows a reset.
#include "tests/proof/fault_cases.hpp"
#include "tests/proof/scripts.hpp"

namespace proof {
namespace {

using Cases = std::vector<FaultCase>;
using Kind = FaultCase::Kind;

// An idle block, a pending one on each device, and one that several streams use.
void FillCache(Fixture& f) {
  void* const idle = f.Allocate(f.b, kLarge);
  void* const pending = f.Use(f.Allocate(f.far), f.far);
  UseOnThreeStreams(f);
  f.Free(idle);
  f.Free(pending);
  FreeX(f);
  f.LeavePending(f.a);
}

Cases Attachments() {
  static constexpr auto kLiveAcrossDetach = [](Fixture& f) {
    f.Attach(f.far);
    UseAwayFromHome(f);
    f.DestroyStream(f.far);
  };
  return {
      {"attach", [](Fixture& f) { f.far = f.NewStream(f.far_device); },
       [](Fixture& f) {
         f.Attach(f.far);
         f.LeavePending(f.far);
       }},
      {"detach: with pending blocks",
       [](Fixture& f) {
         f.Attach(f.far);
         UseAwayFromHome(f);
         FreeX(f);
       },
       [](Fixture& f) { f.DestroyStream(f.far); }},
      {"detach: idle blocks go to other streams",
       [](Fixture& f) {
         f.Attach(f.a);
         IdleOnA(f);
       },
       [](Fixture& f) {
         f.DestroyStream(f.a);
         GetXOnB(f);
       }},
      {"detach: the stream goes on using a block",
       [](Fixture& f) {
         IdleOnA(f);
         f.x = f.Allocate(f.far);
         f.Detach(f.far);
         f.Use(f.x, f.far);
       },
       [](Fixture& f) {
         FreeX(f);
         Flush(f);
       }},
      {"detach: a block outlives its stream", kLiveAcrossDetach,
       [](Fixture& f) {
         FreeX(f);
         f.Allocate(f.b);
         Flush(f);
       }},
  };
}

Cases Housekeeping() {
  static constexpr auto kResetHome = [](Fixture& f) {
    f.y = f.Allocate(f.a, kLarge);
    f.LeaveIdle(f.a);
    f.LeaveIdle(f.far);
    f.LeavePending(cudaStreamLegacy, kLarge);
    f.ResetDevice(0);
  };
  return {
      {"Trim", FillCache, [](Fixture& f) { f.Trim(kSmall); }},
      {"FreeAllCached", FillCache, Flush},
      {"SetMaxCachedBytes", FillCache, [](Fixture& f) { f.SetCap(kSmall); }},
      {"GetStatistics", FillCache, [](Fixture& f) { f.GetStatistics(); }},
      {"destructor", FillCache, [](Fixture& f) { f.DestroyAllocator(); }, nullptr, Kind::kDestroysAllocator},
      {"reset: allocate on that device", kResetHome, [](Fixture& f) { f.Allocate(cudaStreamLegacy, kLarge); }, nullptr,
       Kind::kResetsDevice},
      {"reset: allocate on another device", kResetHome, [](Fixture& f) { f.Allocate(f.far); }, nullptr,
       Kind::kResetsDevice},
      {"reset: a live block's address goes to another device",
       [](Fixture& f) {
         f.x = f.Allocate(f.far);
         f.ResetDevice(f.far_device);
       },
       [](Fixture& f) {
         // A page keeps its address until the allocator has noticed the reset.
         f.Expect(f.Allocate(f.a) == f.x || f.GetVariant().source == Source::kPages, "the address to be used again");
       },
       nullptr, Kind::kResetsDevice},
      {"reset: FreeAllCached", kResetHome, Flush, nullptr, Kind::kResetsDevice},
  };
}

}  // namespace

Cases HousekeepingFaultCases() { return Joined({Attachments(), Housekeeping()}); }

}  // namespace proof
