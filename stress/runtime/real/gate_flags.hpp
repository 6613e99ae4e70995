// The pinned words that the gate kernels of one context spin on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "stress/runtime/backend.hpp"

namespace harness {

/// The memory lives as long as its context, because cudaFreeHost would wait for every closed gate. A flag only grows,
/// so it can go to the next gate before the kernel of the last has seen it.
class GateFlags : public std::enable_shared_from_this<GateFlags> {
 public:
  /// The first gate takes the memory from the current context, so a program with none passes a leak check.
  cudaError_t Close(cudaStream_t stream, std::shared_ptr<Gate::State>& gate);
  /// Opens every gate and lets go of the memory, ahead of the context's end.
  void Retire();
  /// Lets go of the memory after the context's end.
  void Forget();

 private:
  class FlagGate;
  static constexpr std::size_t kFlags = 4096;

  cudaError_t Allocate();
  void Open(std::size_t index, std::uint64_t ticket);

  std::mutex mutex_;  // Guards all that follows.
  volatile std::uint64_t* flags_ = nullptr;
  std::vector<std::size_t> unused_;
};

}  // namespace harness
