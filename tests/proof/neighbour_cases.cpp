// The states and races of an allocator that shares its GPU: memory that is reserved ahead or decays, addresses that are
// taken as the heap grows, and room that another allocator makes.
#include <chrono>

#include "stress/runtime/runtime.hpp"
#include "tests/proof/fault_cases.hpp"
#include "tests/proof/race_cases.hpp"
#include "tests/proof/scripts.hpp"

namespace proof {
namespace {

// --- Reserve.

void TwoPagesReserved(Fixture& f) { f.Reserve(f.a, 2 * kPage); }

std::size_t KeptPages(Fixture& f) {
  const Backstage backstage;
  const harness::ScopedValue undisturbed(is_undisturbed, true);
  std::size_t bytes = 0;
  for (const auto& [device, memory] : f.GetStatistics().devices) bytes += memory.kept_bytes;
  return bytes / kPageBytes;
}

void ReserveAllOrNothing(Fixture& f, std::size_t pages) {
  const std::size_t kept = KeptPages(f);
  const std::size_t taken = f.DriverUnits();
  const std::size_t added = f.Reserve(f.a, pages * kPage) ? pages - kept : 0;
  f.Insist(KeptPages(f) == kept + added, "Reserve to keep all that it was asked for, or nothing more");
  f.Insist(f.DriverUnits() == taken + (added * kPage), "Reserve to take just what it keeps");
}

void ReserveThreePages(Fixture& f) { ReserveAllOrNothing(f, 3); }

void ReserveTwoPagesInAll(Fixture& f) {
  TwoPagesReserved(f);
  f.Expect(f.DriverUnits() == 2 * kPage, "two calls to reserve the memory once");
}

std::vector<FaultCase> Reserving() {
  return {
      {"Reserve: in a new heap", Nothing, ReserveThreePages},
      {"Reserve: more", TwoPagesReserved, ReserveThreePages},
      {"Reserve: beside a pending block", PendingOnA, ReserveThreePages},
      {"Reserve: more than the driver has", [](Fixture& f) { f.LimitDriverMemory(2 * kPage); }, ReserveThreePages},
      {"Reserve: more than the hard limit has left",
       [](Fixture& f) {
         UseOnA(f);
         f.LimitDriverMemory(64 * kPage);
       },
       ReserveThreePages, [](Options& options) { options.max_total_bytes = 3 * kPage; }},
      {"Reserve: its memory serves any size", TwoPagesReserved,
       [](Fixture& f) {
         for (const std::size_t units : {std::size_t{1}, kPage / 2, kPage}) f.LeavePending(f.b, units);
         f.Expect(f.DriverUnits() == 2 * kPage, "the heap not to grow");
       }},
      {"Reserve: a flush while its memory is in use",
       [](Fixture& f) {
         TwoPagesReserved(f);
         PendingOnA(f);
       },
       [](Fixture& f) {
         Flush(f);
         f.Expect(f.DriverUnits() == 0, "a flush to end the reservation");
       }},
  };
}

// --- Decay.

constexpr std::chrono::seconds kRound{10};
// A block returns to the heap in the first whole round after its free, and its page goes in the fourth after that.
constexpr int kRoundsToRelease = 5;

void Decaying(Options& options) {
  options.decay_ms = static_cast<unsigned>(4 * std::chrono::milliseconds(kRound).count());
}

// An allocation notices that the round is over. This one is too small to take the page that a case is about.
void PassRound(Fixture& f) {
  AdvanceStageTime(kRound);
  f.LeaveIdle(f.far, 1);
}

void PassRounds(Fixture& f, int rounds) {
  for (; rounds > 0; --rounds) PassRound(f);
}

// The small blocks get a page of their own first.
void XIsAPage(Fixture& f) {
  f.Allocate(f.far, 1);
  f.x = f.Allocate(f.a, kPage);
}

void BlockIsAboutToDecay(Fixture& f) {
  XIsAPage(f);
  FreeX(f);
  PassRound(f);
}

void PageIsAboutToDecay(Fixture& f) {
  BlockIsAboutToDecay(f);
  PassRounds(f, kRoundsToRelease - 2);
  f.Expect(f.Exists(f.x), "a page to stay until its time is up");
}

void PendingBlockIsOld(Fixture& f) {
  XIsAPage(f);
  f.Free(f.Use(f.x, f.a));
  PassRounds(f, kRoundsToRelease);
}

std::vector<FaultCase> Decay() {
  return {
      {"decay: an unused block returns to the heap", BlockIsAboutToDecay, PassRound, Decaying},
      {"decay: an idle page goes", PageIsAboutToDecay,
       [](Fixture& f) {
         PassRound(f);
         f.Expect(f.Exists(f.x) != HasPages(f), "a page to go, but no segment");
       },
       Decaying},
      {"decay: a pending block stays", PendingBlockIsOld, PassRound, Decaying},
      {"decay: reserved memory stays",
       [](Fixture& f) {
         TwoPagesReserved(f);
         PassRounds(f, kRoundsToRelease);
       },
       [](Fixture& f) {
         PassRound(f);
         f.Insist(KeptPages(f) == 2 && f.DriverReleases() == 0, "reserved memory to stay");
       },
       Decaying},
  };
}

// --- Addresses.

// The heap takes a 32nd of the limit at a time. Less its margins, that holds two pages.
void AddressesAreFull(Fixture& f) {
  f.LimitAddresses(kPage * 4 * 32);
  UseOnA(f);
  f.y = f.Allocate(f.b);
}

void Extend(Fixture& f, std::size_t units, std::size_t runs_added) {
  const std::size_t runs = harness::OutstandingResources().reservations;
  f.Use(f.Allocate(f.a, units), f.a);
  f.Expect(harness::OutstandingResources().reservations == runs + (HasPages(f) ? runs_added : 0), "new addresses");
}

void AddressesAreUnused(Fixture& f) {
  AddressesAreFull(f);
  FreeX(f);
  f.Free(f.y);
  Flush(f);
}

void TwoPagesOnB(Fixture& f) { f.Use(f.Allocate(f.b, 2 * kPage), f.b); }

std::vector<FaultCase> Addresses() {
  return {
      {"addresses: a second run", AddressesAreFull, [](Fixture& f) { Extend(f, kPage, 1); }},
      {"addresses: a larger run replaces an unused one", AddressesAreUnused,
       [](Fixture& f) { Extend(f, 2 * kPage, 0); }},
      {"addresses: a second run for Reserve", AddressesAreFull, ReserveThreePages},
  };
}

// --- Another allocator.

// It has all that the driver will give.
void BecomeNeighbour(Fixture& f) {
  f.StartSecondAllocator();
  f.LimitDriverMemory(f.DriverUnits());
}

void NeighbourHasPendingBlock(Fixture& f) {
  PendingOnA(f);
  BecomeNeighbour(f);
}

void GetRoomOnB(Fixture& f) { f.Require(f.Use(f.Allocate(f.b), f.b) != nullptr, "the neighbour to make room"); }

std::vector<FaultCase> MakingRoom() {
  return {
      {"neighbour: it gives up a pending block", NeighbourHasPendingBlock, GetRoomOnB},
      {"neighbour: it keeps what it has reserved",
       [](Fixture& f) {
         TwoPagesReserved(f);
         BecomeNeighbour(f);
       },
       [](Fixture& f) { f.Insist(f.Allocate(f.b) == nullptr, "the neighbour's reserved memory to stay"); }, nullptr,
       FaultCase::Kind::kOrdinary, Suits::kHeapOfPageUnits},
  };
}

}  // namespace

std::vector<FaultCase> NeighbourFaultCases() {
  return Joined({Suiting(Suits::kHeapOfPageUnits, Joined({Reserving(), Decay(), Addresses()})), MakingRoom()});
}

std::vector<RaceCase> NeighbourRaceCases() {
  return Suiting<RaceCase>(
      Suits::kHeapOfPageUnits,
      {
          {"Reserve: twice at once", Nothing, {ReserveTwoPagesInAll, ReserveTwoPagesInAll}},
          {"Reserve: against flush", PendingOnA, {TwoPagesReserved, Flush}},
          {"decay: against a hit on the block", BlockIsAboutToDecay, {PassRound, PageOnA}, Decaying},
          {"decay: against a request for the page", PageIsAboutToDecay, {PassRound, PageOnA}, Decaying},
          {"decay: against flush", PageIsAboutToDecay, {PassRound, Flush}, Decaying},
          {"addresses: a run is replaced against a request that fits it", AddressesAreUnused, {TwoPagesOnB, PageOnA}},
          {"neighbour: two allocations ask it",
           [](Fixture& f) {
             f.LeavePending(f.b);
             NeighbourHasPendingBlock(f);
           },
           {GetRoomOnB, GetRoomOnB}},
          {"neighbour: it is asked against its end",
           NeighbourHasPendingBlock,
           {GetRoomOnB, [](Fixture& f) { f.DestroyNeighbour(); }}},
      });
}

}  // namespace proof
