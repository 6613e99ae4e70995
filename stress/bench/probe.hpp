// Probes: experiments, each of which gives a few named figures for a new allocator of device memory.
#pragma once

#include <string>
#include <vector>

#include "stress/bench/results.hpp"
#include "stress/bench/subject.hpp"

namespace bench {

struct Probe {
  std::string name;
  std::string summary;
  bool (*admits)(const Subject&) = nullptr;
  /// It gets two streams, which have each run a kernel.
  Readings (*run)(const Subject&, const std::vector<cudaStream_t>& streams) = nullptr;
  int runs_scale = 1;  // A figure that is one short time needs many samples.
};

const std::vector<Probe>& AllProbes();
std::vector<Probe> GraphProbes();
std::vector<Probe> ManyBlocksProbes();
Probe ShortageProbe();

}  // namespace bench
