// The work that a test has queued, on the laziest GPU there can be: a job ends only when something waits for it.
// Each job is a closed gate, so what the work calls unfinished is unfinished for the driver too.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <tuple>
#include <vector>

#include "stress/runtime/work.hpp"

namespace proof {

/// A set of jobs, one bit each.
using Jobs = std::uint64_t;

/// Throws if a CUDA call of the test's own has failed.
void Must(cudaError_t error);
int CurrentDevice();
inline bool IsDefault(cudaStream_t stream) { return stream == cudaStreamLegacy || stream == cudaStreamPerThread; }

/// A default stream's handle is read as CUDA reads it: by the calling thread and its current device.
class PendingWork {
 public:
  /// For a new, non-blocking stream.
  void Add(cudaStream_t stream, int device);
  [[nodiscard]] int DeviceOf(cudaStream_t stream) { return LaneOf(stream).device; }

  Jobs Queue(cudaStream_t stream);
  /// Makes the future work of `later` wait for the present work of `earlier`.
  void Order(cudaStream_t later, cudaStream_t earlier);
  void NoteRecord(cudaEvent_t event, cudaStream_t stream) { before_event_[event] = Extend(stream, 0); }
  void NoteWait(cudaStream_t stream, cudaEvent_t event) { Extend(stream, before_event_[event]); }

  /// Graphs are numbered from 0. All the jobs that a graph has captured last until it and its launches have ended.
  void BeginCapture();
  /// A use of memory by the newest graph. Unless the memory is `scratch`, the next launch expects to find it as it is,
  /// so no later node comes after that use.
  Jobs Capture(cudaStream_t stream, bool scratch);
  /// The jobs that a capturing stream's next node comes after, wherever and whenever the graph is launched.
  Jobs AheadInGraph(cudaStream_t stream) { return LaneOf(stream).ahead_in_graph | graphs_.back().borrowable; }
  /// The newest graph never runs beside the earlier ones of that set, so it comes after their uses of scratch memory.
  void JoinSet(std::uint64_t set);
  void OrderInGraph(cudaStream_t later, cudaStream_t earlier);
  /// Holds the stream back, ahead of a launch.
  void QueueLaunch(std::size_t graph, cudaStream_t stream) { graphs_.at(graph).launches |= Queue(stream); }
  void NoteDestroyed(std::size_t graph);

  [[nodiscard]] Jobs Unfinished() const { return unfinished_; }
  /// The jobs that the stream's next work comes after.
  Jobs AheadOf(cudaStream_t stream);

  // Each finishes just the jobs that such a wait needs.
  void WaitForStream(cudaStream_t stream) { Finish(AheadOf(stream)); }
  void WaitForEvent(cudaEvent_t event) { Finish(before_event_[event]); }
  void WaitForDevice(int device);
  /// All but the jobs of graphs that still exist.
  void FinishAll() { Finish(unfinished_); }

 private:
  struct Lane {
    int device = 0;
    Jobs ahead = 0;
    Jobs ahead_in_graph = 0;
  };
  struct Graph {
    Jobs uses = 0;
    Jobs scratch = 0;     // Of those.
    Jobs borrowable = 0;  // The scratch jobs of the earlier graphs in its set.
    std::optional<std::uint64_t> set;
    Jobs launches = 0;
    bool destroyed = false;
  };
  using LaneKey = std::tuple<cudaStream_t, int, std::uint64_t>;  // With device and thread, where they matter.

  Lane& LaneOf(cudaStream_t stream);
  /// For anything that is put on the stream. Returns all that is now ahead on it.
  Jobs Extend(cudaStream_t stream, Jobs jobs);
  Jobs NewJob(std::unique_ptr<harness::Gate> gate);
  void Finish(Jobs jobs);
  void FinishEndedGraphs();
  void WaitForEventOf(cudaStream_t later, cudaStream_t earlier);

  std::map<LaneKey, Lane> lanes_;
  std::map<cudaEvent_t, Jobs> before_event_;
  std::map<int, Jobs> before_device_;
  std::vector<std::unique_ptr<harness::Gate>> gates_;  // By job. Null for a graph's, and once finished.
  std::vector<Graph> graphs_;
  Jobs unfinished_ = 0;
};

}  // namespace proof
