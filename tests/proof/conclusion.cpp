// What must hold after any script, whatever failed in it and however its threads interleaved.
#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "tests/proof/fixture.hpp"

namespace proof {
namespace {

struct Totals {
  std::size_t requested = 0;
  std::size_t live = 0;
  std::size_t live_blocks = 0;
  std::size_t reserved = 0;
  std::size_t cached = 0;
  std::size_t pending = 0;
  std::size_t held = 0;
  std::size_t mapped = 0;
  std::size_t heap_free = 0;
};

Totals Reported(const caching_allocator::Statistics& statistics) {
  Totals totals;
  for (const auto& [device, memory] : statistics.devices) {
    totals.requested += memory.requested_bytes;
    totals.live += memory.live_bytes;
    totals.live_blocks += memory.live_blocks;
    totals.reserved += memory.reserved_bytes;
    totals.cached += memory.CachedBytes();
    totals.pending += memory.pending_bytes;
    totals.held += memory.held_bytes;
    totals.mapped += memory.mapped_bytes;
    totals.heap_free += memory.heap_free_bytes;
  }
  return totals;
}

Totals Observed(const InvariantChecker& checker, bool heap) {
  Totals totals;
  for (const auto& [start, extent] : checker.Map().Extents()) {
    if (extent.range.bytes == 1) continue;  // Not a block: the allocator frees one byte to wait for a device.
    totals.reserved += extent.range.bytes;
    totals.mapped += extent.mapped ? extent.range.bytes : 0;
  }
  for (const auto& [pointer, block] : checker.Map().Blocks()) {
    totals.requested += block.range.bytes;
    // Where a block of the heap ends cannot be seen, so there this is only the least that it can be.
    totals.live += heap ? block.range.bytes : checker.Map().ExtentAt(pointer)->range.bytes;
    ++totals.live_blocks;
  }
  return totals;
}

}  // namespace

Problems Fixture::Conclude() {
  const Backstage backstage;
  checker_.SetMeddler(nullptr);
  BeginStep("Conclude");
  checker_.LimitMemory(SIZE_MAX, IsPinned());
  if (allocator_ != nullptr) TakeWhatIsOnOffer({capturing_.rbegin(), capturing_.rend()});  // Branches first.
  EndCapture();
  if (allocator_ != nullptr) {
    TakeEverythingOnOffer();
    DestroyNeighbour();
    if (is_product_) CheckCounters();
    FreeLiveBlocks();
    Trim(0);  // While the jobs and the graphs still hold their blocks.
  }
  work_.FinishAll();
  DropGraphs();
  if (allocator_ != nullptr) {
    if (is_product_) CheckNothingIsLost();
    DestroyAllocator();
  }
  while (!streams_.empty()) DestroyStream(streams_.back());
  CheckForLeaks();
  return checker_.Verdict();
}

std::size_t Fixture::DriverUnits() const { return Observed(checker_, options_.heap).reserved / unit_; }

std::size_t Fixture::DeferredBytes() { return Reported(GetStatistics()).held; }

std::size_t Fixture::PendingBytes() { return Reported(GetStatistics()).pending; }

// Returns the cached bytes of all devices.
std::size_t Fixture::CheckCap() {
  std::map<int, subjects::Usage> counters;
  checker_.LearnCacheMutexes(true);
  Call("CacheStatus", [&] {
    counters = allocator_->Counters();
    return cudaSuccess;
  });
  checker_.LearnCacheMutexes(false);
  std::size_t cached = 0;
  for (const auto& [device, usage] : counters) {
    if (usage.free > options_.max_cached_bytes) checker_.Note("more was cached than the cap allows");
    cached += usage.free;
  }
  return cached;
}

// Takes every block that the allocator will give, so the checker sees any that is on offer too early. New streams go
// first, since they are entitled to the least. They also get the handles of streams that the script has destroyed.
void Fixture::TakeEverythingOnOffer() {
  CheckCap();
  std::vector<cudaStream_t> takers = {NewStream(0)};
  if (!IsPinned()) takers.push_back(NewStream(far_device));
  takers.insert(takers.end(), streams_.begin(), streams_.end() - static_cast<std::ptrdiff_t>(takers.size()));
  TakeWhatIsOnOffer(takers);
}

void Fixture::TakeWhatIsOnOffer(const std::vector<cudaStream_t>& takers) {
  may_run_out_ = true;
  const std::set<std::size_t> sizes = SizesOnOffer();
  for (const cudaStream_t stream : takers) {
    for (const std::size_t bytes : sizes) TakeWhatIsOnOffer(stream, bytes);
  }
  may_run_out_ = false;
}

// The heap may cut any size from any range, so the sizes that matter are those of the ranges that are still in use.
std::set<std::size_t> Fixture::SizesOnOffer() const {
  if (!options_.heap) return {kSmall, kLarge};
  std::set<std::size_t> sizes;
  for (const Range& range : checker_.Map().FreedButUsedBy(work_.Unfinished())) sizes.insert(range.bytes);
  return sizes;
}

void Fixture::TakeWhatIsOnOffer(cudaStream_t stream, std::size_t bytes) {
  constexpr int kMostBlocks = 16;  // A page holds thousands of the smallest.
  const std::size_t misses = checker_.DriverRequests();
  for (int taken = 0; (taken < kMostBlocks || !options_.heap) && checker_.DriverRequests() == misses; ++taken) {
    if (!HasFreedBlock(bytes, work_.DeviceOf(stream)) || AllocateOnOwnDevice(stream, bytes, false) == nullptr) break;
  }
}

bool Fixture::HasFreedBlock(std::size_t bytes, int device) const {
  const MemoryMap& map = checker_.Map();
  const auto is_within_reach = [&](const MemoryMap::Extent& extent) {
    return extent.pinned || extent.device == device;
  };
  if (options_.heap) {
    const std::vector<Range> busy = map.FreedButUsedBy(work_.Unfinished());
    return std::any_of(busy.begin(), busy.end(), [&](const Range& range) {
      return range.bytes >= bytes && is_within_reach(map.ExtentsUnder(range).front());
    });
  }
  return std::any_of(map.Extents().begin(), map.Extents().end(), [&](const auto& entry) {
    const MemoryMap::Extent& extent = entry.second;
    return extent.range.bytes == bytes && !map.IsAnyHeld(extent.range) && is_within_reach(extent);
  });
}

void Fixture::CheckCounters() {
  const Totals reported = Reported(GetStatistics());
  const Totals observed = Observed(checker_, options_.heap);
  if (const char* problem = subjects::Validate(*allocator_)) checker_.Note(problem);
  const bool live_is_right = options_.heap ? reported.live >= observed.live : reported.live == observed.live;
  if (!live_is_right || reported.live_blocks != observed.live_blocks || reported.requested != observed.requested) {
    checker_.Note("the live counters differ from what callers hold");
  }
  // A segment that a reset has freed may stay on the books until the next flush, if a block in it was still busy.
  const bool may_count_more = options_.heap && reset_since_flush_;
  if (may_count_more ? reported.reserved < observed.reserved : reported.reserved != observed.reserved) {
    checker_.Note("reserved bytes differ from what the driver has given");
  }
  if (reported.mapped != observed.mapped) checker_.Note("mapped bytes differ from what the driver has mapped");
  if (reported.live + reported.cached + reported.held + reported.heap_free != reported.reserved) {
    checker_.Note("live, cached, deferred and free bytes do not add up to reserved bytes");
  }
}

void Fixture::FreeLiveBlocks() {
  while (!checker_.Map().Blocks().empty()) Free(checker_.Map().Blocks().begin()->first);
}

void Fixture::DropGraphs() {
  if (graphs_.empty()) return;
  for (std::size_t graph = 0; graph < graphs_.size(); ++graph) DestroyGraph(graph);
  if (allocator_ == nullptr || harness::CurrentRuntime().kind == harness::RuntimeKind::kSimulated) return;
  // The driver tells the allocator on a thread of its own, some time later. It never does if a fault lost the notice.
  using std::chrono::steady_clock;
  const auto deadline = steady_clock::now() + std::chrono::milliseconds(checker_.HasMeddled() ? 200 : 20'000);
  for (Trim(0); Observed(checker_, options_.heap).reserved != 0 && steady_clock::now() < deadline; Trim(0))
    std::this_thread::yield();
}

// A share of the hard limit or of the cap that a failure had kept would make one of these fall short.
void Fixture::CheckNothingIsLost() {
  Trim(0);
  reset_since_flush_ = false;
  const std::size_t kept = Observed(checker_, options_.heap).reserved;
  // After a fault the allocator may not know which graph uses a block, and then keeps it until its own end.
  if (kept != 0 && (graphs_.empty() || !checker_.HasMeddled())) checker_.Note("a flush left idle blocks behind");
  const cudaStream_t stream = NewStream(0);
  may_run_out_ = false;
  CheckWholeLimitIsAvailable(stream, options_.max_total_bytes - kept);
  SetCap(kSmall);
  LeaveIdle(stream);
  if (CheckCap() != kSmall * unit_) checker_.Note("a block that fitted the cap was not cached");
  CheckCounters();
}

// Filling the heap's limit would take dozens of pages, so there the driver refuses, and it is enough that it was asked.
void Fixture::CheckWholeLimitIsAvailable(cudaStream_t stream, std::size_t bytes) {
  if (!options_.heap) return Free(AllocateOnOwnDevice(stream, bytes, false));
  const harness::ScopedValue excused(may_run_out_, true);
  const std::size_t requests = checker_.DriverRequests();
  checker_.LimitMemory(0, IsPinned());
  // The driver is not asked for more than the machine has.
  Free(AllocateOnOwnDevice(stream, std::min(bytes, std::size_t{2} << 30U), false));
  checker_.LimitMemory(SIZE_MAX, IsPinned());
  if (checker_.DriverRequests() == requests) checker_.Note("a share of the hard limit was lost");
}

void Fixture::CheckForLeaks() {
  const harness::Resources now = harness::OutstandingResources();
  if (!checker_.Map().Extents().empty()) checker_.Note("memory leaked");
  if (now.page_handles > resources_before_.page_handles) checker_.Note("pages leaked");
  if (now.reservations > resources_before_.reservations) checker_.Note("reserved addresses leaked");
  if (now.events > resources_before_.events) checker_.Note("events leaked");
  if (now.streams > resources_before_.streams) checker_.Note("streams leaked");
}

}  // namespace proof
