// The back end that models GPUs on the CPU.
//
// Host functions and the destructors of user objects have no thread of their own. They run, with no lock held, on the
// thread whose call made them due, before that call returns.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stress/runtime/backend.hpp"
#include "stress/runtime/simulated/machine.hpp"
#include "stress/runtime/simulated/scheduler.hpp"

namespace harness::simulated {

class Simulator final : public Backend, public std::enable_shared_from_this<Simulator> {
 public:
  explicit Simulator(int devices);

#define HARNESS_CALL(name, suffix, parameters, arguments) cudaError_t name parameters override;
#include "stress/runtime/calls.def"
#define HARNESS_DRIVER_CALL(name, suffix, first, last, parameters, arguments) CUresult Cu##name parameters override;
#include "stress/runtime/driver_calls.def"

  void Enter() override;
  cudaError_t Fail(cudaError_t error) override;
  cudaError_t Launch(cudaStream_t stream, const Kernel& kernel) override;
  cudaError_t CloseGate(cudaStream_t stream, std::shared_ptr<Gate::State>& gate) override;
  bool Supports(ContextKind kind) override;
  CUresult CreateContext(ContextKind kind, int device, CUcontext* context) override;
  CUresult DestroyContext(CUcontext context) override;

  void StartLag(std::uint64_t seed);
  void SetDeviceBytes(std::size_t bytes);
  void SetNumaNode(int device, int node);
  void SetPeerAccess(int device, int owner, bool capable);
  void GiveToAnotherProcess(int device);
  void DenyConcurrentManagedAccess(int device);
  std::optional<MappedPage> PageAt(const void* address);
  std::vector<std::string> TakeViolations();

 private:
  class QueueGate;

  /// Runs a call of the runtime or, if `body` returns a CUresult, of the driver.
  template <typename Body>
  auto Run(std::string_view call, Body body) -> decltype(body());

  std::uint64_t serial_;
  Scheduler scheduler_;
  Machine machine_;
};

}  // namespace harness::simulated
