// Measures what is done once on a new allocator: a sequence, one large miss, or a probe.
#include <algorithm>
#include <atomic>
#include <thread>
#include <utility>

#include "stress/bench/kernel.hpp"
#include "stress/bench/measure.hpp"
#include "stress/bench/requested_bytes.hpp"

namespace bench {
namespace {

/// `slots` is left with the blocks that are still live.
void Follow(const Script& script, Allocator& allocator, cudaStream_t stream, std::vector<Block>& slots,
            RequestedBytes& requested) {
  for (const Script::Step& step : script.steps) {
    switch (step.action) {
      case Script::Action::kAllocate:
        slots[step.slot] = Allocate(allocator, step.bytes, stream);
        requested.Add(step.bytes);
        break;
      case Script::Action::kFree:
        requested.Remove(step.bytes);
        Free(allocator, std::exchange(slots[step.slot], {}));
        break;
      case Script::Action::kLaunch:
        LaunchKernel(stream);
        break;
      case Script::Action::kWait:
        stress::Synchronize(stream);
        break;
    }
  }
}

SequenceRun RunOnce(const std::vector<Script>& scripts, Allocator& allocator, const std::vector<cudaStream_t>& streams,
                    Team& team) {
  std::vector<std::vector<Block>> slots;
  slots.reserve(scripts.size());
  for (const Script& script : scripts) slots.emplace_back(script.slots);
  RequestedBytes requested;
  const Seconds time = team.Time(
      [&](std::size_t thread) { Follow(scripts[thread], allocator, streams[thread], slots[thread], requested); });
  const SequenceRun run{time.count() * 1000, requested.Peak(), allocator.Measure().peak};
  for (const std::vector<Block>& blocks : slots) {
    for (const Block& block : blocks) {
      if (block.pointer != nullptr) Free(allocator, block);
    }
  }
  return run;
}

/// One thread allocates, while another records events and times each record.
class Miss {
 public:
  Miss(const Subject& subject, const std::vector<cudaStream_t>& streams)
      : streams_(streams), allocator_(MakeAllocator(subject, Memory::kPinned, streams)) {
    Free(*allocator_, Allocate(*allocator_, 1, streams_[0]));  // Setting up is the cold start's cost.
    Require(Record(), "cudaEventRecord");
  }

  MissRun Run(Team& team) {
    team.Time([this](std::size_t thread) { thread == 0 ? AllocateOnce() : KeepRecording(); });
    Require(allocation_error_, "an allocation");
    Require(record_error_, "cudaEventRecord");
    Free(*allocator_, {pointer_, kMissBytes, streams_[0]});
    return run_;
  }

 private:
  // Neither thread throws, since the other would wait for it for ever.
  void AllocateOnce() {
    while (!recording_) std::this_thread::yield();
    const Clock::time_point start = Clock::now();
    allocation_error_ = allocator_->Allocate(&pointer_, kMissBytes, streams_[0]);
    run_.miss_ms = NanosecondsSince(start) / 1e6;
    allocated_ = true;
  }

  void KeepRecording() {
    constexpr std::chrono::microseconds kPause{50};  // Without it the records themselves would slow the miss.
    do {
      const Clock::time_point start = Clock::now();
      record_error_ = Record();
      run_.longest_record_ms = std::max(run_.longest_record_ms, NanosecondsSince(start) / 1e6);
      recording_ = true;
      std::this_thread::sleep_for(kPause);
    } while (!allocated_ && record_error_ == cudaSuccess);
  }

  cudaError_t Record() { return cudaEventRecord(event_.get(), streams_[1]); }

  const std::vector<cudaStream_t>& streams_;
  const std::unique_ptr<Allocator> allocator_;
  const stress::OwnedEvent event_ = stress::NewEvent();
  std::atomic<bool> recording_{false};
  std::atomic<bool> allocated_{false};
  // Each field below is written by one thread, and read once both have finished.
  void* pointer_ = nullptr;
  cudaError_t allocation_error_ = cudaSuccess;
  cudaError_t record_error_ = cudaSuccess;
  MissRun run_;
};

/// Gives a row for each subject. They take turns, so that what slows the machine for a while slows them all.
template <typename Row, typename Measure>
std::vector<Row> RunInTurns(const std::vector<const Subject*>& subjects, int runs, Measure measure) {
  std::vector<Row> rows;
  rows.reserve(subjects.size());
  for (const Subject* subject : subjects) rows.push_back({subject->name});
  for (std::size_t run = 0; run < static_cast<std::size_t>(runs); ++run) {
    for (std::size_t turn = 0; turn < subjects.size(); ++turn) rows[turn].runs.push_back(measure(*subjects[turn], run));
  }
  return rows;
}

std::vector<Probe> ListProbes() {
  std::vector<Probe> all = GraphProbes();
  for (const Probe& probe : ManyBlocksProbes()) all.push_back(probe);
  all.push_back(ShortageProbe());
  return all;
}

}  // namespace

const std::vector<Probe>& AllProbes() {
  static const std::vector<Probe> all = ListProbes();
  return all;
}

SequenceCase MeasureSequence(const Sequence& sequence, const std::string& memory,
                             const std::vector<const Subject*>& subjects, int runs) {
  const Memory kind = memory == kPinnedOnly ? Memory::kPinned : Memory::kDevice;
  const stress::StreamSet streams(sequence.threads);
  WarmStreams(streams.Handles());
  Team team(sequence.threads);
  const auto measure = [&](const Subject& subject, std::size_t run) {
    // Each run has its own seeds, since a peak owes several percent to the luck of the draw.
    std::vector<Script> scripts;
    while (scripts.size() < sequence.threads) {
      scripts.push_back(sequence.write((run * sequence.threads) + scripts.size() + 1, sequence.threads));
    }
    return RunOnce(scripts, *MakeAllocator(subject, kind, streams.Handles()), streams.Handles(), team);
  };
  return {sequence.name, memory, sequence.threads, RunInTurns<SequenceCost>(subjects, runs, measure)};
}

std::vector<MissCost> MeasurePinnedMiss(const std::vector<const Subject*>& subjects, int runs) {
  const stress::StreamSet streams(2);
  WarmStreams(streams.Handles());
  Team team(2);
  return RunInTurns<MissCost>(subjects, runs, [&](const Subject& subject, std::size_t /*run*/) {
    return Miss(subject, streams.Handles()).Run(team);
  });
}

ProbeCase MeasureProbe(const Probe& probe, const std::vector<const Subject*>& subjects, int runs) {
  Require(stress::UseFirstDevice(), "cudaSetDevice");
  const stress::StreamSet streams(2);
  WarmStreams(streams.Handles());
  const auto measure = [&](const Subject& subject, std::size_t /*run*/) {
    return probe.run(subject, streams.Handles());
  };
  return {probe.name, RunInTurns<Runs<Readings>>(subjects, runs * probe.runs_scale, measure)};
}

}  // namespace bench
