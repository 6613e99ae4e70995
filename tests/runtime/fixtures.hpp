// Owners of the CUDA objects that the runtime's tests use.
#pragma once

#include <cstddef>
#include <future>
#include <utility>

#include "stress/runtime/work.hpp"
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

  operator Handle() const { return handle_; }  // NOLINT(google-explicit-constructor)
  Handle operator->() const { return handle_; }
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

/// Runs `body` on a new thread, which must not assert, and returns its result.
template <typename Body>
auto OnAnotherThread(Body body) {
  return std::async(std::launch::async, std::move(body)).get();
}

}  // namespace runtime_test
