#include "stress/harness/trial/epoch.hpp"

#include <fmt/format.h>

#include <future>
#include <system_error>
#include <thread>

#include "stress/harness/trial/scenario.hpp"
#include "stress/harness/trial/worker.hpp"

namespace stress {
namespace {

constexpr std::size_t kSmallestBlock = std::size_t{1} << subjects::Config().min_bin;

}  // namespace

Counts Trial::Total() const {
  Counts total{};
  for (const Activity& activity : activities_) {
    for (std::size_t count = 0; count < total.size(); ++count) total[count] += activity.Get(count);
  }
  return total;
}

void Trial::Report(const Finding& finding) {
  const std::scoped_lock lock(mutex_);
  if (!finding_) finding_ = finding;
  Stop();
}

std::optional<Finding> Trial::FirstFinding() {
  const std::scoped_lock lock(mutex_);
  return finding_;
}

void Trial::AddFootprint(const Footprint& footprint) {
  const std::scoped_lock lock(mutex_);
  footprints_.push_back(footprint);
}

std::vector<Footprint> Trial::Footprints() {
  const std::scoped_lock lock(mutex_);
  return footprints_;
}

bool Epoch::Continues(std::uint64_t rounds) {
  if (rounds >= plan_.rounds) over_.store(true, std::memory_order_relaxed);
  return !over_.load(std::memory_order_relaxed) && !trial_.stopping();
}

template <typename Body>
void Epoch::RunWorkers(const Body& body) {
  std::promise<void> start;
  std::once_flag failed;
  std::string failure;
  const auto give_up = [&](const std::string& cause) {
    std::call_once(failed, [&] { failure = cause; });
    trial_.Stop();
  };
  const auto work = [this, &body, &give_up, started = start.get_future().share()](int thread) {
    try {
      Worker worker(*this, thread);
      started.wait();
      body(worker);
      worker.SynchronizeAll();
    } catch (const Violation& violation) {
      trial_.Report(violation.finding());
    } catch (const harness::EnvironmentError& error) {
      give_up(error.what());
    }
  };

  std::vector<std::thread> threads;
  try {
    for (int thread = 0; thread < trial_.spec().threads; ++thread) threads.emplace_back(work, thread);
  } catch (const std::system_error& error) {
    give_up(fmt::format("cannot start thread {}: {}", threads.size(), error.what()));
  }
  start.set_value();
  for (std::thread& thread : threads) thread.join();

  if (const auto finding = trial_.FirstFinding()) throw Violation(*finding);
  if (!failure.empty()) throw harness::EnvironmentError(failure);
}

void Epoch::Run() {
  const TrialSpec& spec = trial_.spec();
  const std::unique_ptr<Workload> workload = spec.scenario->make();
  plan_ = workload->PlanEpoch(spec, number_);
  plan_.config.heap = spec.heap;
  plan_.config.decay_ms = spec.decay_ms;
  plan_.config.wait_in_stream = spec.wait_in_stream;
  baseline_ = harness::OutstandingResources();
  if (plan_.memory_limit) {
    harness::LimitMemory((baseline_.device_bytes / static_cast<std::size_t>(testbed_.devices())) + *plan_.memory_limit,
                         baseline_.pinned_bytes + *plan_.memory_limit);
  }

  memories_ = {Memory::kDevice};
  device_ = spec.subject->make(Memory::kDevice, plan_.config);
  if (spec.subject->has_pinned) {
    memories_.push_back(Memory::kPinned);
    pinned_ = spec.subject->make(Memory::kPinned, plan_.config);
  }

  // This thread acts as thread 0 whenever no other is running.
  Worker main_worker(*this, 0);
  if (spec.attach) {
    for (const Stream& stream : testbed_.streams()) main_worker.Attach(stream);
  }
  workload->Start(main_worker);
  RunWorkers([&](Worker& worker) { workload->Run(worker); });
  workload->Finish(main_worker);
  main_worker.SynchronizeAll();
  if (spec.attach) {
    for (const Stream& stream : testbed_.streams()) main_worker.Detach(stream);
  }

  for (const Memory memory : memories_) AuditCounters(main_worker, memory);
  DestroyAllocators();
  harness::LimitMemory(SIZE_MAX, SIZE_MAX);
  trial_.activity(0).Add(kEpochs);
}

void Epoch::AuditCounters(Worker& worker, Memory memory) {
  const auto fail = [&](const std::string& message) {
    throw Violation({"accounting", fmt::format("the {} allocator {}", ToString(memory), message)});
  };
  // Every other epoch leaves the cache for the destructor to empty, or every other trial if it has only one.
  // A graph's blocks could return just after the flush, so a scenario that captures makes its own.
  const bool flush = !plan_.captures && (plan_.rounds == Plan::kWholeTrial ? trial_.spec().seed : number_) % 2 == 1;
  if (flush) worker.FreeAllCached(memory, Faults::kNever);

  // A heap also has memory that is in no block, and only its statistics tell how much.
  const bool heap = plan_.config.heap;
  const std::size_t heap_bytes = heap ? allocator(memory).Measure().reserved : 0;
  std::size_t cached = 0;
  for (const auto& [cache, usage] : allocator(memory).Counters()) {
    if (usage.live != 0) fail(fmt::format("counts {} live bytes with every block freed", usage.live));
    if (usage.free > plan_.config.max_cached_bytes) {
      fail(fmt::format("caches {} bytes, over its cap of {}", usage.free, plan_.config.max_cached_bytes));
    }
    cached += usage.free;
  }
  if (flush && cached != 0) fail(fmt::format("counts {} cached bytes after FreeAllCached", cached));

  const harness::Resources now = harness::OutstandingResources();
  const std::size_t reserved =
      memory == Memory::kDevice ? now.device_bytes - baseline_.device_bytes : now.pinned_bytes - baseline_.pinned_bytes;
  // A block that met an injected fault, or outlived its stream, may wait uncounted for the next flush. Anything less
  // than a block is the allocator's own, and need only be gone once it is destroyed.
  const bool may_defer =
      (plan_.defers_blocks || plan_.captures || trial_.spec().fault_rate > 0 || trial_.spec().attach) && !flush;
  const std::size_t most_uncached = may_defer || (heap && !flush) ? SIZE_MAX : kSmallestBlock - 1;
  if (reserved < cached || reserved - cached > most_uncached) {
    fail(fmt::format("counts {} cached bytes but holds {} from the driver", cached, reserved));
  }
  if (heap && (reserved < heap_bytes || reserved - heap_bytes >= kSmallestBlock)) {
    fail(fmt::format("counts {} reserved bytes but holds {} from the driver", heap_bytes, reserved));
  }
}

void Epoch::DestroyAllocators() {
  trial_.activity(0).Enter({"the destructor", 0, 0, 0});
  device_.reset();
  pinned_.reset();
  trial_.activity(0).Leave();

  const harness::Resources now = harness::OutstandingResources();
  // A heap's pages count as blocks.
  const std::size_t device_blocks = now.device_blocks - baseline_.device_blocks;
  const std::size_t pinned_blocks = now.pinned_blocks - baseline_.pinned_blocks;
  const std::size_t events = now.events - baseline_.events;
  const std::size_t streams = now.streams - baseline_.streams;
  const std::size_t reservations = now.reservations - baseline_.reservations;
  if (device_blocks + pinned_blocks + events + streams + reservations == 0) return;
  throw Violation({"leak", fmt::format("the destroyed allocators left {} device blocks, {} pinned blocks, {} events, "
                                       "{} streams and {} address ranges",
                                       device_blocks, pinned_blocks, events, streams, reservations)});
}

}  // namespace stress
