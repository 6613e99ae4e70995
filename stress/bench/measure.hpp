#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "stress/bench/probe.hpp"
#include "stress/bench/results.hpp"
#include "stress/bench/sequence.hpp"
#include "stress/bench/workload.hpp"

namespace bench {

struct CasePlan {
  const Workload* workload = nullptr;
  std::string memory;
  std::size_t threads = 0;
  std::vector<const Subject*> subjects{};
};

/// Warms each subject, lets them take turns at `repeats` windows, then runs one more. Single calls are timed in the
/// first window and the last, which give no rate. A subject and its twin of the baseline go on, to three times as many
/// windows, while their ratio is in doubt.
Case MeasureCase(const CasePlan& plan, Seconds window, int repeats);

/// The subjects take turns, each time with a new allocator. Making and destroying it are not timed.
SequenceCase MeasureSequence(const Sequence& sequence, const std::string& memory,
                             const std::vector<const Subject*>& subjects, int runs);
/// Likewise.
std::vector<MissCost> MeasurePinnedMiss(const std::vector<const Subject*>& subjects, int runs);
/// Likewise, for `runs` times the probe's scale.
ProbeCase MeasureProbe(const Probe& probe, const std::vector<const Subject*>& subjects, int runs);

/// The cost of device memory at a hundredth, a tenth and all of `most` live blocks.
std::vector<LiveBlocksCost> MeasureLiveBlocks(const Subject& subject, std::size_t most, Seconds window, int repeats);
/// The first and the last tenth of a run of threads, each of which uses a new stream and its per-thread stream.
std::vector<ChurnCost> MeasureChurn(const Subject& subject, std::size_t threads);
/// Of device memory, with at least two streams.
StreamsCost MeasureManyStreams(const Subject& subject, std::size_t count, Seconds window, int repeats);

}  // namespace bench
