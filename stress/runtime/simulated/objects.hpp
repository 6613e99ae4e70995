// What the simulator's handles stand for.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <map>
#include <memory>
#include <thread>
#include <vector>

#include "stress/runtime/simulated/scheduler.hpp"

namespace harness::simulated {

/// Shared by all that hold a user object. Its deleter has the object's destructor run.
using UserObjectRef = std::shared_ptr<void>;

struct UserObject {
  UserObjectRef ref;
  std::uint64_t program_count = 0;
};

/// An executable graph too. Its steps are in the order of their capture, which respects every dependency.
struct Graph {
  int device = 0;
  std::vector<Step> steps;
  std::vector<UserObjectRef> user_objects;
};

/// For each stream of a capture, by id: how many of its captured steps come before some point.
using Frontier = std::map<std::uint64_t, std::uint64_t>;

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
  Frontier frontier;
};

struct Event {
  int device = 0;
  Point point;
  std::uint64_t capture_id = 0;  // Not zero if it was last recorded in a capture.
  Frontier frontier;
};

struct Device {
  StreamPtr legacy;
  cudaError_t sticky_error = cudaSuccess;
  std::uint64_t blocking_upstream = 0;  // Queue::upstream of all its blocking streams, idle ones too.
};

/// What the CUDA runtime keeps for each thread.
struct ThreadContext {
  int device = 0;
  cudaError_t last_error = cudaSuccess;
  cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
  std::map<int, StreamPtr> per_thread_streams;  // By device.
  bool has_context = false;                     // The runtime binds one only at a call that needs it.
  bool in_host_function = false;
  std::uint64_t machine = 0;  // The one that the fields above speak of.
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
