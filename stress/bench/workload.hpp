// The workloads whose rates are measured.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "stress/bench/results.hpp"
#include "stress/bench/subject.hpp"
#include "stress/bench/team.hpp"

namespace bench {

/// What a job runs on. Every subject of a case gets the same streams.
struct Stage {
  std::size_t threads = 0;
  std::vector<cudaStream_t> streams;
  Allocator* device = nullptr;  // Null for a kind of memory that the case does not measure.
  Allocator* pinned = nullptr;

  [[nodiscard]] Allocator& Only() const { return device != nullptr ? *device : *pinned; }
};

/// One subject's run of a workload. It lasts for all the windows of a case.
class Job {
 public:
  virtual ~Job() = default;

  /// As Team::Task. Each thread does some work, however late it is scheduled.
  virtual std::uint64_t Run(Worker& worker) = 0;
  /// Frees what is left, on one thread.
  void Finish() {
    const std::atomic<bool> stopped{true};
    Worker worker(0, stopped, nullptr);
    FreeLeftovers(worker);
  }

 private:
  virtual void FreeLeftovers(Worker& /*worker*/) {}
};

struct Workload {
  std::string name;
  std::string summary;
  std::string unit;
  std::vector<std::string> memories;  // kDeviceOnly, kPinnedOnly or kBothMemories.
  std::size_t min_threads = 1;
  double window_scale = 1;  // Longer units of work need longer windows.
  std::size_t (*count_streams)(std::size_t threads) = nullptr;
  std::unique_ptr<Job> (*make)(const Stage&) = nullptr;
  // Otherwise each stream first runs one kernel, as any real stream has. Until then the driver serialises its records
  // with those of other streams.
  bool leaves_streams_unused = false;
};

inline constexpr const char* kPixel = "pixel";

const std::vector<Workload>& AllWorkloads();
Workload PixelWorkload();
Workload GpuBoundPixelWorkload();

/// The device buffers of a median pixel event: what they ask for, and what a subject's blocks for them hold.
EventBytes MeasureMedianEvent(const Subject& subject);

/// Sizes cycle from 256 B to 512 KiB.
inline constexpr std::size_t kSizesInCycle = 12;
constexpr std::size_t CycledSize(std::uint64_t turn) { return std::size_t{256} << (turn % kSizesInCycle); }

}  // namespace bench
