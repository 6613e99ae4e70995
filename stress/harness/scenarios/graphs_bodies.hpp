// The part of the scenario `graphs` whose graphs have conditional nodes, in rows and on parallel branches.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "stress/harness/scenarios/captured_graph.hpp"

namespace stress {

/// Call it only while no other thread runs. The driver waits when it destroys such a graph's executable, and CUDA does
/// not say that this spares other threads' captures. In between, the graphs must keep their blocks from every thread.
class ConditionalGraphs {
 public:
  /// Captures one graph whose bodies join sets, which `sets` names, and one in which some or all do not. Launches them
  /// and waits. It adds nothing where conditional nodes do not run.
  void AddAndLaunch(Worker& worker, std::atomic<std::uint64_t>& sets);
  /// Launches each graph once more, and destroys it.
  void Conclude(Worker& worker);

 private:
  std::vector<CapturedGraph> graphs_;
};

}  // namespace stress
