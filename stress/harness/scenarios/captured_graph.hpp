// A graph's life after its capture: launches, clones and destruction.
#pragma once

#include <atomic>
#include <utility>

#include "stress/harness/trial/worker.hpp"

namespace stress {

/// One thread at a time may use it. It has no destructor: after a finding, no CUDA call is safe.
class CapturedGraph {
 public:
  /// `number` is the tracker's. Every launch goes to `lane`, since two that overlapped would share their temporaries.
  /// The graph's checks must report there too.
  CapturedGraph(cudaGraph_t graph, std::uint32_t number, const Lane& lane)
      : graph_(graph), number_(number), lane_(lane) {
    Watch(graph);
  }

  /// Makes AllReleased wait for this graph too, as for a conditional node's body.
  static void Watch(cudaGraph_t graph) {
    cudaUserObject_t witness = nullptr;
    unreleased_.fetch_add(1, std::memory_order_relaxed);
    Require(cudaUserObjectCreate(&witness, &unreleased_, NoteRelease, 1, cudaUserObjectNoDestructorSync),
            "creating a user object");
    Require(cudaGraphRetainUserObject(graph, witness, 1, cudaGraphUserObjectMove), "giving a graph a user object");
  }

  /// Whether the driver has let go of every graph. It does so late, on a thread of its own, and offers no wait.
  static bool AllReleased() { return unreleased_.load(std::memory_order_relaxed) == 0; }

  /// Now and then it destroys the graph itself, so that only the executable keeps the blocks.
  void Launch(Worker& worker) {
    worker.SetDevice(lane_.stream.device);
    if (executable_ == nullptr) Require(cudaGraphInstantiate(&executable_, graph_, 0), "instantiating a graph");
    if (worker.random().OneIn(4)) DestroyGraph();
    Require(cudaGraphLaunch(executable_, lane_.stream.handle), "launching a graph");
    worker.Note(kGraphLaunches);
    if (worker.random().OneIn(2)) worker.Synchronize(lane_);
  }

  /// Afterwards only the clone keeps the blocks. It does nothing if only an executable is left.
  void ReplaceByClone(Worker& worker) {
    if (graph_ == nullptr) return;
    worker.SetDevice(lane_.stream.device);
    cudaGraph_t clone = nullptr;
    Require(cudaGraphClone(&clone, graph_), "cloning a graph");
    DestroyGraph();
    DestroyExecutable();
    graph_ = clone;
  }

  /// It does not wait for the last launch.
  void Destroy(Worker& worker) {
    worker.SetDevice(lane_.stream.device);
    worker.epoch().trial().tracker().DestroyingGraph(number_);
    DestroyGraph();
    DestroyExecutable();
  }

 private:
  static void CUDART_CB NoteRelease(void* /*count*/) { unreleased_.fetch_sub(1, std::memory_order_relaxed); }

  void DestroyGraph() {
    if (graph_ != nullptr) Require(cudaGraphDestroy(std::exchange(graph_, nullptr)), "destroying a graph");
  }
  void DestroyExecutable() {
    if (executable_ == nullptr) return;
    Require(cudaGraphExecDestroy(std::exchange(executable_, nullptr)), "destroying an executable graph");
  }

  static inline std::atomic<std::size_t> unreleased_{0};

  cudaGraph_t graph_;
  cudaGraphExec_t executable_ = nullptr;
  std::uint32_t number_;
  Lane lane_;
};

}  // namespace stress
