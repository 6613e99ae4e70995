// Graphs, their executables, and the user objects that live as long as they do.
#include <algorithm>

#include "stress/runtime/simulated/machine.hpp"

namespace harness::simulated {

Graph& Machine::FindGraph(cudaGraph_t handle) {
  RefuseUnless(handle != nullptr);
  const auto found = graphs_.find(handle);
  if (found == graphs_.end()) Crash("a destroyed graph", handle, cudaErrorInvalidValue);
  return found->second;
}

cudaError_t Machine::GraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long /*flags*/) {
  RefuseUnless(executable != nullptr);
  const Graph& source = FindGraph(graph);
  RequireHealthy(*source.context);
  *executable = NewHandle<cudaGraphExec_t>();
  executables_.emplace(*executable, source);
  return cudaSuccess;
}

cudaError_t Machine::GraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  RefuseUnless(executable != nullptr);
  const auto found = executables_.find(executable);
  if (found == executables_.end()) Crash("a destroyed executable graph", executable, cudaErrorInvalidValue);
  const StreamPtr on = UseStream(stream);
  RefuseIfCapturing(*on);
  for (const Step& step : found->second.steps) Issue(*on, step);
  Issue(*on, {{}, [held_until_the_launch_ends = found->second.user_objects] {}});
  return cudaSuccess;
}

cudaError_t Machine::GraphDestroy(cudaGraph_t graph) {
  FindGraph(graph);
  for (const auto& [id, capture] : captures_) RefuseUnless(capture.graph != graph, cudaErrorIllegalState);
  graphs_.erase(graph);
  return cudaSuccess;
}

cudaError_t Machine::GraphExecDestroy(cudaGraphExec_t executable) {
  RefuseUnless(executable != nullptr);
  if (executables_.erase(executable) == 0) Crash("a destroyed executable graph", executable, cudaErrorInvalidValue);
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
  FindGraph(graph).user_objects.push_back(FindUserObject(object, moves ? count : 1).ref);
  return moves ? UserObjectRelease(object, count) : cudaSuccess;
}

}  // namespace harness::simulated
