// Owners of the CUDA objects that the runtime's tests use.
#pragma once

#include <catch2/matchers/catch_matchers_string.hpp>
#include <chrono>
#include <cstddef>
#include <functional>
#include <future>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "stress/runtime/work.hpp"
#include "tests/runtime/driver_functions.hpp"
#include "tests/support/runtime.hpp"

namespace runtime_test {

/// Owns a handle. Declare memory before any gate, since freeing it waits for gated work.
template <typename Handle, auto kDestroy>
class Owned {
 public:
  Owned() = default;
  Owned(Owned&& other) noexcept : handle_(other.Release()) {}
  Owned& operator=(Owned&&) = delete;
  ~Owned() {
    if (handle_ != nullptr) static_cast<void>(kDestroy(handle_));
  }

  operator Handle() const { return handle_; }
  Handle operator->() const { return handle_; }
  template <typename T>
  [[nodiscard]] T* As() const {
    return static_cast<T*>(handle_);
  }
  Handle* Out() { return &handle_; }
  Handle Release() { return std::exchange(handle_, nullptr); }

 private:
  Handle handle_ = nullptr;
};

using Event = Owned<cudaEvent_t, cudaEventDestroy>;
using Graph = Owned<cudaGraph_t, cudaGraphDestroy>;
using Executable = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;
using DeviceMemory = Owned<void*, cudaFree>;
template <typename T>
using Pinned = Owned<T*, cudaFreeHost>;

inline Event NewEvent() {
  Event event;
  REQUIRE_CUDA(cudaEventCreateWithFlags(event.Out(), cudaEventDisableTiming));
  return event;
}

inline Event RecordedOn(cudaStream_t stream) {
  Event event = NewEvent();
  REQUIRE_CUDA(cudaEventRecord(event, stream));
  return event;
}

/// In a capture, this forks or joins.
inline void Order(cudaStream_t later, cudaStream_t earlier) {
  REQUIRE_CUDA(cudaStreamWaitEvent(later, RecordedOn(earlier)));
}

inline DeviceMemory NewDeviceMemory(std::size_t bytes) {
  DeviceMemory memory;
  REQUIRE_CUDA(cudaMalloc(memory.Out(), bytes));
  return memory;
}

template <typename T>
Pinned<T> NewPinned(std::size_t count = 1) {
  void* memory = nullptr;
  REQUIRE_CUDA(cudaHostAlloc(&memory, count * sizeof(T), cudaHostAllocDefault));
  Pinned<T> pinned;
  *pinned.Out() = static_cast<T*>(memory);
  std::uninitialized_value_construct_n(*pinned.Out(), count);
  return pinned;
}

inline unsigned long long IdOf(cudaStream_t stream) {
  unsigned long long id = 0;
  REQUIRE_CUDA(cudaStreamGetId(stream, &id));
  return id;
}

inline cudaPointerAttributes AttributesOf(const void* pointer) {
  cudaPointerAttributes attributes{};
  REQUIRE_CUDA(cudaPointerGetAttributes(&attributes, pointer));
  return attributes;
}

inline int CurrentDevice() {
  int device = -1;
  REQUIRE_CUDA(cudaGetDevice(&device));
  return device;
}

/// cuCtxGetId for the current context, found directly through the runtime.
inline int GetContextId(unsigned long long& id) {
  void* function = nullptr;
  const cudaError_t error = FindThroughRuntime("cuCtxGetId", &function);
  return error != cudaSuccess ? error : reinterpret_cast<int (*)(void*, unsigned long long*)>(function)(nullptr, &id);
}

inline void CheckOneViolation(const std::string& words) {
  const std::vector<std::string> violations = harness::TakeViolations();
  REQUIRE(violations.size() == 1);
  CHECK_THAT(violations[0], Catch::Matchers::ContainsSubstring(words));
}

/// Captures a stream, and ends the capture even if the test fails, so that later tests can run.
class Capture {
 public:
  explicit Capture(cudaStream_t stream, cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal) : stream_(stream) {
    REQUIRE_CUDA(cudaStreamBeginCapture(stream, mode));
  }
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() {
    if (stream_ != nullptr) static_cast<void>(End());
  }

  cudaError_t End() { return cudaStreamEndCapture(std::exchange(stream_, nullptr), graph.Out()); }

  Graph graph;

 private:
  cudaStream_t stream_;
};

/// Long enough that only a call that would never return runs into it.
inline constexpr std::chrono::seconds kPatience{20};

/// Runs `body` on a new thread, which must not assert, and returns its result.
template <typename Body>
auto OnAnotherThread(Body body) {
  return std::async(std::launch::async, std::move(body)).get();
}

/// Opens the gate in the end, so that a wrong answer is a failure and not a hang.
inline bool SucceedsBehind(harness::Gate& gate, const std::function<cudaError_t()>& call) {
  auto result = std::async(std::launch::async, call);
  const bool returned = result.wait_for(kPatience) == std::future_status::ready;
  gate.Open();
  return returned && result.get() == cudaSuccess;
}

/// Whether the call succeeds, but only once the gate is open. The pause lets one that does not block show it.
inline bool WaitsFor(harness::Gate& gate, const std::function<cudaError_t()>& call) {
  auto result = std::async(std::launch::async, call);
  const bool waited = result.wait_for(std::chrono::milliseconds(20)) == std::future_status::timeout;
  gate.Open();
  return result.get() == cudaSuccess && waited;
}

}  // namespace runtime_test
