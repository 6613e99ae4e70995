// Showing a call to the interceptors.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <string_view>
#include <type_traits>

#include "stress/runtime/backend.hpp"
#include "stress/runtime/interceptor.hpp"
#include "stress/runtime/thread_state.hpp"

namespace harness {

inline std::atomic<Interceptor*> process_interceptor{nullptr};
inline bool layer_is_bypassed = false;  // Changes only while no call is in flight.

/// The interceptors of one call. Each that was asked Before is told After, in reverse order.
class Interception {
 public:
  /// Must be made before the call's InsideScope: only the program's own calls are intercepted.
  Interception() {
    if (!layer_thread.inside) chain_ = {layer_thread.interceptor, process_interceptor.load(std::memory_order_acquire)};
  }

  [[nodiscard]] bool Empty() const { return chain_[0] == nullptr && chain_[1] == nullptr; }
  cudaError_t Before(const Call& call);
  void After(const Call& call, cudaError_t result);

 private:
  std::array<Interceptor*, 2> chain_{};
  std::size_t asked_ = 0;
};

// An argument's type says which field of Call it fills.
template <typename Other>
void NoteInput(Call& /*call*/, Other /*argument*/) {}
inline void NoteInput(Call& call, cudaStream_t stream) { call.stream = stream; }
inline void NoteInput(Call& call, cudaEvent_t event) { call.event = event; }
inline void NoteInput(Call& call, std::size_t bytes) { call.bytes = bytes; }
inline void NoteInput(Call& call, unsigned flags) { call.flags = flags; }
inline void NoteInput(Call& call, void* pointer) { call.pointer = pointer; }
inline void NoteInput(Call& call, const void* source) {
  if (call.pointer == nullptr) call.pointer = source;
}

template <typename Other>
void NoteOutput(Call& /*call*/, Other /*argument*/) {}
inline void NoteOutput(Call& call, cudaStream_t* stream) { call.stream = *stream; }
inline void NoteOutput(Call& call, cudaEvent_t* event) { call.pointer = call.event = *event; }
inline void NoteOutput(Call& call, void** pointer) { call.pointer = *pointer; }

// Later arguments of a range's two types are offsets, handles and flags.
template <typename Argument>
void NoteDriverInput(Call& call, Argument argument) {
  if constexpr (std::is_same_v<Argument, CUstream>) call.stream = argument;
  if constexpr (std::is_same_v<Argument, CUcontext>) call.pointer = argument;
  if constexpr (std::is_same_v<Argument, CUdeviceptr>) NoteInput(call, reinterpret_cast<const void*>(argument));
  if constexpr (std::is_same_v<Argument, std::size_t>) call.bytes = call.bytes != 0 ? call.bytes : argument;
  if constexpr (std::is_same_v<Argument, const CUmemAllocationProp*>) {
    if (argument == nullptr) return;
    call.flags = argument->location.type;
    call.location = argument->location.id;
  }
}

template <typename... Others>
void NoteDriverOutput(Call& /*call*/, Others... /*arguments*/) {}
/// A new reservation or page.
template <typename... Others>
void NoteDriverOutput(Call& call, CUdeviceptr* made, std::size_t /*bytes*/, Others... /*arguments*/) {
  call.pointer = reinterpret_cast<const void*>(*made);
}

/// Makes a call of the runtime or, if `method` returns a CUresult, of the driver, between its interceptors.
template <typename Method>
class EntryPoint {
 public:
  EntryPoint(std::string_view name, Method method) : name_(name), method_(method) {}

  template <typename... Arguments>
  auto operator()(Arguments... arguments) const {
    Interception interception;
    const InsideScope inside;
    if (interception.Empty()) return method_(arguments...);

    Call call{name_};
    if constexpr (std::is_same_v<decltype(method_(arguments...)), CUresult>) {
      (NoteDriverInput(call, arguments), ...);
      const cudaError_t injected = interception.Before(call);
      const CUresult result = injected == cudaSuccess ? method_(arguments...) : AsDriverError(injected);
      if (result == CUDA_SUCCESS) NoteDriverOutput(call, arguments...);
      interception.After(call, AsRuntimeError(result));
      return result;
    } else {
      (NoteInput(call, arguments), ...);
      const cudaError_t injected = interception.Before(call);
      const cudaError_t result = injected == cudaSuccess ? method_(arguments...) : EnterBackend().Fail(injected);
      if (result == cudaSuccess) (NoteOutput(call, arguments), ...);
      interception.After(call, result);
      return result;
    }
  }

 private:
  std::string_view name_;
  Method method_;
};

}  // namespace harness
