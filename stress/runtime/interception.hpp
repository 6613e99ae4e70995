// Showing a call to the interceptors.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>

#include "stress/runtime/interceptor.hpp"
#include "stress/runtime/thread_state.hpp"

namespace harness {

inline std::atomic<Interceptor*> process_interceptor{nullptr};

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

}  // namespace harness
