// The fixture's steps that capture, launch and destroy graphs.
#include <algorithm>
#include <utility>

#include "tests/proof/fixture.hpp"

namespace proof {

bool Fixture::IsCapturing(cudaStream_t stream) const {
  return std::find(capturing_.begin(), capturing_.end(), stream) != capturing_.end();
}

// An attached stream must not be captured.
void Fixture::Enlist(cudaStream_t stream) {
  while (IsAttached(stream)) Detach(stream);
  capturing_.push_back(stream);
}

void Fixture::BeginCapture(cudaStream_t stream) {
  const Backstage backstage;
  Enlist(stream);
  BeginStep("BeginCapture", nullptr, stream);
  Must(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  work_.BeginCapture();
  graphs_.push_back(nullptr);
  if (set_) scratch_of_sets_[*std::exchange(set_, std::nullopt)] = scratch_;
  scratch_.clear();
}

void Fixture::JoinSet(cudaStream_t stream, std::uint64_t set) {
  const Backstage backstage;
  BeginStep("JoinGraphSet", nullptr, stream);
  const auto join = [&] { return subjects::JoinGraphSet(*allocator_, stream, set); };
  if (Call("JoinGraphSet", join) != cudaSuccess) return;
  work_.JoinSet(set);
  set_ = set;
  scratch_.merge(scratch_of_sets_[set]);
}

void Fixture::EndCapture() {
  const Backstage backstage;
  if (!IsCapturing()) return;
  BeginStep("EndCapture");
  const std::vector<cudaStream_t> streams = std::exchange(capturing_, {});
  for (std::size_t branch = 1; branch < streams.size(); ++branch) work_.OrderInGraph(streams[0], streams[branch]);
  if (cudaStreamEndCapture(streams[0], &graphs_.back()) == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());
  checker_.Note("the capture was invalidated");
  work_.NoteDestroyed(graphs_.size() - 1);
}

void Fixture::Launch(std::size_t graph, cudaStream_t stream) {
  const Backstage backstage;
  if (!HasGraph(graph)) return;
  BeginStep("Launch", nullptr, stream);
  cudaGraphExec_t executable = nullptr;
  Must(cudaGraphInstantiate(&executable, graphs_[graph], 0));
  work_.QueueLaunch(graph, stream);
  Must(cudaGraphLaunch(executable, stream));
  Must(cudaGraphExecDestroy(executable));
}

void Fixture::DestroyGraph(std::size_t graph) {
  const Backstage backstage;
  if (!HasGraph(graph)) return;
  BeginStep("DestroyGraph");
  work_.NoteDestroyed(graph);
  Must(cudaGraphDestroy(std::exchange(graphs_[graph], nullptr)));
}

}  // namespace proof
