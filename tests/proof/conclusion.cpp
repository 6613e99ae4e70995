// What must hold after any script, whatever failed in it and however its threads interleaved.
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
  std::size_t held = 0;
};

Totals Reported(const caching_allocator::Statistics& statistics) {
  Totals totals;
  for (const auto& [device, memory] : statistics.devices) {
    totals.requested += memory.requested_bytes;
    totals.live += memory.live_bytes;
    totals.live_blocks += memory.live_blocks;
    totals.reserved += memory.reserved_bytes;
    totals.cached += memory.CachedBytes();
    totals.held += memory.held_bytes;
  }
  return totals;
}

Totals Observed(const InvariantChecker& checker) {
  Totals totals;
  for (const auto& [pointer, block] : checker.Blocks()) {
    if (block.bytes < kSmall) continue;  // Not a block: the allocator frees one byte to wait for a device.
    totals.reserved += block.bytes;
    if (!block.requested) continue;
    totals.requested += *block.requested;
    totals.live += block.bytes;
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
  EndCapture();
  if (allocator_ != nullptr) {
    TakeEverythingOnOffer();
    if (is_product_) CheckCounters();
    FreeLiveBlocks();
    Trim(0);  // While the jobs and the graph still hold their blocks.
  }
  work_.FinishAll();
  DropGraph();
  if (allocator_ != nullptr) {
    if (is_product_) CheckNothingIsLost();
    DestroyAllocator();
  }
  while (!streams_.empty()) DestroyStream(streams_.back());
  CheckForLeaks();
  return checker_.Verdict();
}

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
  may_run_out_ = true;
  for (const cudaStream_t stream : takers) {
    for (const std::size_t bytes : {kSmall, kLarge}) {
      const std::size_t misses = checker_.DriverAllocations();
      while (HasFreedBlock(bytes, work_.DeviceOf(stream)) && checker_.DriverAllocations() == misses) {
        if (Allocate(stream, bytes) == nullptr) break;
      }
    }
  }
  may_run_out_ = false;
}

bool Fixture::HasFreedBlock(std::size_t bytes, int device) const {
  for (const auto& [pointer, block] : checker_.Blocks()) {
    if (!block.requested && block.bytes == bytes && (block.pinned || block.device == device)) return true;
  }
  return false;
}

void Fixture::CheckCounters() {
  const Totals reported = Reported(GetStatistics());
  const Totals observed = Observed(checker_);
  if (const char* problem = subjects::Validate(*allocator_)) checker_.Note(problem);
  if (reported.live != observed.live || reported.live_blocks != observed.live_blocks ||
      reported.requested != observed.requested) {
    checker_.Note("the live counters differ from what callers hold");
  }
  if (reported.reserved != observed.reserved) checker_.Note("reserved bytes differ from what the driver has given");
  if (reported.live + reported.cached + reported.held != reported.reserved) {
    checker_.Note("live, cached and held bytes do not add up to reserved bytes");
  }
}

void Fixture::FreeLiveBlocks() {
  std::vector<void*> live;
  for (const auto& [pointer, block] : checker_.Blocks()) {
    if (block.requested) live.push_back(const_cast<void*>(pointer));
  }
  for (void* const block : live) Free(block);
}

void Fixture::DropGraph() {
  if (graph_ == nullptr) return;
  Must(cudaGraphDestroy(graph_));
  if (allocator_ == nullptr || harness::CurrentRuntime().kind == harness::RuntimeKind::kSimulated) return;
  // The driver tells the allocator on a thread of its own, some time later. It never does if a fault lost the notice.
  using std::chrono::steady_clock;
  const auto deadline = steady_clock::now() + std::chrono::milliseconds(checker_.HasMeddled() ? 200 : 20'000);
  for (Trim(0); Observed(checker_).reserved != 0 && steady_clock::now() < deadline; Trim(0)) std::this_thread::yield();
}

// A share of the hard limit or of the cap that a failure had kept would make one of these fall short.
void Fixture::CheckNothingIsLost() {
  Trim(0);
  const std::size_t kept = Observed(checker_).reserved;
  // After a fault the allocator may not know which graph uses a block, and then keeps it until its own end.
  if (kept != 0 && (graph_ == nullptr || !checker_.HasMeddled())) checker_.Note("a flush left idle blocks behind");
  const cudaStream_t stream = NewStream(0);
  may_run_out_ = false;
  LeaveIdle(stream, options_.max_total_bytes - kept);
  SetCap(kSmall);
  LeaveIdle(stream);
  if (CheckCap() != kSmall) checker_.Note("a block that fitted the cap was not cached");
  CheckCounters();
}

void Fixture::CheckForLeaks() {
  const harness::Resources now = harness::OutstandingResources();
  if (!checker_.Blocks().empty()) checker_.Note("memory leaked");
  if (now.events > resources_before_.events) checker_.Note("events leaked");
  if (now.streams > resources_before_.streams) checker_.Note("streams leaked");
}

}  // namespace proof
