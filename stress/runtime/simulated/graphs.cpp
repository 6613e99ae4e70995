// Graphs, their executables, and the user objects that live as long as they do.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "stress/runtime/simulated/machine.hpp"

namespace harness::simulated {

Graph& Machine::FindGraph(cudaGraph_t handle) {
  RefuseUnless(handle != nullptr);
  const auto found = graphs_.find(handle);
  if (found == graphs_.end()) Crash("a destroyed graph", handle, cudaErrorInvalidValue);
  return found->second;
}

void Machine::CheckForOverlap(cudaGraph_t handle) {
  if (graphs_in_calls_.count(handle) != 0) {
    Report(fmt::format("{} overlaps another thread's call on the graph {}", call_, fmt::ptr(handle)));
  }
  const std::string_view call = call_;
  const auto entry = graphs_in_calls_.insert(handle);
  scheduler_.Linger();
  graphs_in_calls_.erase(entry);
  call_ = call;
}

Graph& Machine::UseGraph(cudaGraph_t handle) {
  CheckForOverlap(handle);
  return FindGraph(handle);
}

cudaError_t Machine::GraphClone(cudaGraph_t* clone, cudaGraph_t graph) {
  RefuseUnless(clone != nullptr);
  const Graph& original = UseGraph(graph);
  RefuseUnless(!HasConditionals(original), cudaErrorNotSupported);
  *clone = NewHandle<cudaGraph_t>();
  graphs_.emplace(*clone, original);
  return cudaSuccess;
}

cudaError_t Machine::GraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long /*flags*/) {
  RefuseUnless(executable != nullptr);
  const Graph& source = UseGraph(graph);
  RequireHealthy(*source.context);
  Graph copy = WithBodies(source);
  *executable = NewHandle<cudaGraphExec_t>();
  executables_.emplace(*executable, std::move(copy));
  return cudaSuccess;
}

// Each chain of nodes gets a queue of its own, so that only the graph's edges order them.
void Machine::IssueNodes(const std::vector<Node>& nodes, const StreamPtr& stream) {
  struct Issued {
    StreamPtr chain;  // Null once a later node has continued it.
    Point begun;
    Point ended;
  };
  std::vector<Issued> issued;
  for (const Node& node : nodes) {
    const auto& [earlier, edges] = node.dependencies;
    StreamPtr chain;
    for (std::size_t edge = 0; edge < earlier.size() && chain == nullptr; ++edge) {
      if (IsDefault(edges[edge])) chain = std::exchange(issued[IndexOf(earlier[edge])].chain, nullptr);
    }
    if (chain == nullptr) chain = NewStream(stream->Home(), /*blocking=*/false);
    if (earlier.empty()) Issue(*chain, {EndOf(stream->queue), nullptr});
    for (std::size_t edge = 0; edge < earlier.size(); ++edge) {
      const Issued& other = issued[IndexOf(earlier[edge])];
      const Point& after = IsDefault(edges[edge]) ? other.ended : other.begun;
      if (after.queue != chain->queue) Issue(*chain, {after, nullptr});
    }
    Issue(*chain, node.steps.front());
    const Point begun = EndOf(chain->queue);
    std::for_each(node.steps.begin() + 1, node.steps.end(), [&](const Step& step) { Continue(*chain, step); });
    if (node.taken_body != nullptr) IssueNodes(*node.taken_body, chain);
    issued.push_back({chain, begun, EndOf(chain->queue)});
  }
  for (const Issued& node : issued) {
    if (node.chain != nullptr) Issue(*stream, {node.ended, nullptr});
  }
}

cudaError_t Machine::GraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  RefuseUnless(executable != nullptr);
  const auto found = executables_.find(executable);
  if (found == executables_.end()) Crash("a destroyed executable graph", executable, cudaErrorInvalidValue);
  const StreamPtr on = UseStream(stream);
  RefuseIfCapturing(*on);
  Graph& graph = found->second;
  Issue(*on, {graph.last_launch, nullptr});
  IssueNodes(graph.nodes, on);
  Issue(*on, {{}, [kept_until_the_launch_ends = graph.user_objects] {}});
  graph.last_launch = EndOf(on->queue);
  return cudaSuccess;
}

cudaError_t Machine::GraphDestroy(cudaGraph_t graph) {
  RefuseUnless(!FindGraph(graph).is_body);
  for (const auto& [id, capture] : captures_) RefuseUnless(capture.graph != graph, cudaErrorIllegalState);
  EraseWithBodies(graph);
  return cudaSuccess;
}

cudaError_t Machine::GraphExecDestroy(cudaGraphExec_t executable) {
  RefuseUnless(executable != nullptr);
  const auto destroyed = executables_.extract(executable);
  if (!destroyed) Crash("a destroyed executable graph", executable, cudaErrorInvalidValue);
  if (HasConditionals(destroyed.mapped())) scheduler_.Wait(destroyed.mapped().last_launch);  // As the driver does.
  return cudaSuccess;
}

cudaError_t Machine::UserObjectCreate(cudaUserObject_t* object, void* data, cudaHostFn_t destroy, unsigned count,
                                      unsigned flags) {
  RefuseUnless(object != nullptr && destroy != nullptr && count != 0 && flags == cudaUserObjectNoDestructorSync);
  // A token of its own, so that the destructor comes after the creation and nothing else gets ordered.
  const auto token = std::make_shared<std::uint64_t>();
  ReleaseTo(token.get());
  const UserObjectRef ref(data, [&scheduler = scheduler_, destroy, token](void* owned) {
    scheduler.Defer([destroy, token, owned] {
      AcquireFrom(token.get());
      destroy(owned);
    });
  });
  *object = NewHandle<cudaUserObject_t>();
  user_objects_.emplace(*object, UserObject{ref, count});
  return cudaSuccess;
}

UserObject& Machine::FindUserObject(cudaUserObject_t handle, unsigned count) {
  RefuseUnless(handle != nullptr && count != 0);
  const auto found = user_objects_.find(handle);
  if (found == user_objects_.end() || found->second.program_count < count) {
    Crash("a user object that the program has released", handle, cudaErrorInvalidValue);
  }
  return found->second;
}

cudaError_t Machine::UserObjectRelease(cudaUserObject_t object, unsigned count) {
  UserObject& released = FindUserObject(object, count);
  released.program_count -= count;
  if (released.program_count == 0) user_objects_.erase(object);
  return cudaSuccess;
}

cudaError_t Machine::GraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object, unsigned count, unsigned flags) {
  const bool moves = flags == cudaGraphUserObjectMove;
  RefuseUnless(count != 0 && (moves || flags == 0));
  Graph& holder = UseGraph(graph);
  holder.user_objects.push_back(FindUserObject(object, moves ? count : 1).ref);
  return moves ? UserObjectRelease(object, count) : cudaSuccess;
}

}  // namespace harness::simulated
