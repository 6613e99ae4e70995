// What the simulator's handles stand for.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <thread>
#include <vector>

#include "stress/runtime/driver_types.hpp"
#include "stress/runtime/simulated/scheduler.hpp"

namespace harness::simulated {

/// Shared by all that hold a user object. Its deleter has the object's destructor run.
using UserObjectRef = std::shared_ptr<void>;

struct UserObject {
  UserObjectRef ref;
  std::uint64_t program_count = 0;
};

/// The nodes that something comes after, each with the data of its edge. Two arrays, as the driver hands them out.
struct Dependencies {
  std::vector<cudaGraphNode_t> nodes;
  std::vector<EdgeData> edges;

  /// Does nothing if the node is there already.
  void Add(cudaGraphNode_t node, const EdgeData& edge);
  void Add(const Dependencies& others);
};

/// What an IF node has besides.
struct Conditional {
  bool is_taken = false;
  cudaGraph_t body = nullptr;  // The node's graph owns it.
};

/// One piece of captured work.
struct Node {
  Dependencies dependencies;
  std::vector<Step> steps;
  std::shared_ptr<Conditional> conditional{};  // Null in any other node. The program is given the address of its body.
  std::shared_ptr<const std::vector<Node>> taken_body{};  // Only in an executable, which outlives the body's graph.
};

/// An executable graph too. Its nodes are in the order of their capture, which respects every dependency.
struct Graph {
  const Context* context = nullptr;
  std::vector<Node> nodes;
  std::vector<UserObjectRef> user_objects;
  Point last_launch;                                // Of an executable, whose launches never overlap.
  std::map<std::uint64_t, bool> unused_conditions;  // By handle: those that no node has yet, and their values.
  bool is_body = false;
};

bool HasConditionals(const Graph& graph);

/// A node's handle is made of its graph's handle and its place there.
cudaGraphNode_t NodeHandle(cudaGraph_t graph, std::size_t index);
cudaGraph_t GraphOf(cudaGraphNode_t node);
std::size_t IndexOf(cudaGraphNode_t node);

struct Stream;
using StreamPtr = std::shared_ptr<Stream>;

struct Capture {
  std::uint64_t id = 0;
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  std::thread::id thread;
  cudaGraph_t graph = nullptr;
  std::vector<StreamPtr> streams;  // The one that began it, then those that joined.
  bool invalidated = false;
};

struct Stream {
  QueuePtr queue;
  bool legacy = false;
  Capture* capture = nullptr;
  Dependencies dependencies;  // Of the next node that it captures.

  [[nodiscard]] Context& Home() const { return *queue->context; }
};

struct Event {
  const Context* context = nullptr;
  Point point;
  std::uint64_t capture_id = 0;  // Not zero if it was last recorded in a capture.
  Dependencies dependencies;     // Those of its stream at that time.
};

/// Primary, created or green. The record outlives the context, and serves every life of a primary one.
struct Context {
  CUcontext handle = nullptr;
  int device = 0;
  Context* owner = nullptr;             // Of its memory: itself, or the primary of a green context.
  StreamPtr legacy;                     // Null once stopped or destroyed. Its id is the context's too.
  std::uint64_t blocking_upstream = 0;  // Queue::upstream of all its blocking streams, idle ones too.
  int retains = 0;                      // A primary context stops once it has none and the runtime does not use it.
  bool used_by_runtime = false;

  [[nodiscard]] bool IsActive() const { return legacy != nullptr; }
  [[nodiscard]] bool IsGreen() const { return owner != this; }
  /// Whether `other` is this context or one of its green ones.
  [[nodiscard]] bool Includes(const Context& other) const { return &other == this || other.owner == this; }
};

/// What the CUDA runtime and the driver keep for each thread.
struct ThreadContext {
  std::vector<Context*> contexts;  // A stack, whose top is current.
  int chosen_device = 0;           // By cudaSetDevice. It counts while the stack is empty.
  cudaError_t last_error = cudaSuccess;
  cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
  std::map<const Context*, StreamPtr> per_thread_streams;
  bool in_host_function = false;
  std::uint64_t machine = 0;  // The one that the fields above speak of.

  [[nodiscard]] int Device() const { return contexts.empty() ? chosen_device : contexts.back()->device; }
};

/// Usable until the thread's very end, destructors of thread-local objects included.
ThreadContext& ThisThread();

/// Thrown inside the simulator to end a call with an error.
struct Refusal {
  cudaError_t error;
};

inline void RefuseUnless(bool condition, cudaError_t error = cudaErrorInvalidValue) {
  if (!condition) throw Refusal{error};
}

}  // namespace harness::simulated
