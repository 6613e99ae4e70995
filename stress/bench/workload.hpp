// The workloads whose rates are measured.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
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
  bool has_free_idle = false;

  [[nodiscard]] Allocator& Only() const { return device != nullptr ? *device : *pinned; }
};

/// One subject's run of a workload. It lasts for all the windows of a case.
class Job {
 public:
  virtual ~Job() = default;

  /// As Team::Task. Each thread does some work, however late it is scheduled.
  virtual std::uint64_t Run(Worker& worker) = 0;
  /// If it counts them: the most bytes that it has asked for at once, summed over the kinds of memory.
  [[nodiscard]] virtual std::optional<std::size_t> PeakRequested() const { return std::nullopt; }
  /// Frees what is left, on one thread.
  void Finish() {
    const std::atomic<bool> stopped{true};
    Worker worker(0, stopped, nullptr);
    FreeLeftovers(worker);
  }

 private:
  virtual void FreeLeftovers(Worker& /*worker*/) {}
};

enum class StreamKind {
  kCreated,  // Each first runs one kernel, as any real stream has. So do the default streams.
  kUnused,   // Created, and left so. The driver then serialises their records with those of other streams.
  kLegacy,
  kPerThread
};

/// One stream to each thread.
constexpr std::size_t OneEach(std::size_t threads) { return threads; }

struct Workload {
  std::string name;
  std::string summary;
  std::string unit;
  std::unique_ptr<Job> (*make)(const Stage&) = nullptr;
  std::vector<std::string> memories{kDeviceOnly};              // kDeviceOnly, kPinnedOnly or kBothMemories.
  std::vector<std::size_t> usual_threads{1, 2, 4, 8, 16, 32};  // Without --threads.
  std::size_t min_threads = 1;
  std::size_t max_threads = SIZE_MAX;
  double window_scale = 1;  // Longer units of work need longer windows.
  StreamKind stream_kind = StreamKind::kCreated;
  std::size_t (*count_streams)(std::size_t threads) = OneEach;
  Config config{};
  bool (*admits)(const Subject&) = nullptr;  // Null admits all.
  bool only_when_named = false;
};

inline constexpr const char* kPixel = "pixel";

const std::vector<Workload>& AllWorkloads();
Workload PixelWorkload();
/// With long kernels, with waits that sleep, and with both.
std::vector<Workload> PixelVariants();
Workload PixelTurnsWorkload();
Workload GraphLoopWorkload();

/// The device buffers of a median pixel event: what they ask for, and what a subject's blocks for them hold.
EventBytes MeasureMedianEvent(const Subject& subject);

/// Sizes cycle from 256 B to 512 KiB.
inline constexpr std::size_t kSizesInCycle = 12;
constexpr std::size_t CycledSize(std::uint64_t turn) { return std::size_t{256} << (turn % kSizesInCycle); }

}  // namespace bench
