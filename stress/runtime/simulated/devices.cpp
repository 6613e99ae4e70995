// The machine's devices and their errors.
#include <fmt/format.h>

#include <utility>

#include "stress/runtime/simulated/machine.hpp"

namespace harness::simulated {
namespace {

constexpr std::size_t kMaxViolations = 1000;  // One fault in a loop must not exhaust memory.

// The function itself is the layer's to give, on every back end.
cudaError_t AcceptLookup(const char* symbol, void** function, cudaDriverEntryPointQueryResult* found) {
  RefuseUnless(symbol != nullptr && function != nullptr);
  if (found != nullptr) *found = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

}  // namespace

Machine::Machine(Scheduler& scheduler, int devices)
    : scheduler_(scheduler), heap_(devices), faults_(static_cast<std::size_t>(devices), cudaSuccess) {
  for (int device = 0; device < devices; ++device) {
    topology_.push_back({device % 2});
    NewContext(device, nullptr).used_by_runtime = true;
  }
}

void Machine::Report(std::string violation) {
  if (violations_.size() < kMaxViolations) violations_.push_back(std::move(violation));
}

void Machine::Crash(std::string_view what, const void* address, cudaError_t error) {
  Report(fmt::format("{} on {} ({})", call_, what, address));
  throw Refusal{error};
}

std::vector<std::string> Machine::TakeViolations() { return std::exchange(violations_, {}); }

cudaError_t Machine::GetLastError() { return std::exchange(ThisThread().last_error, cudaSuccess); }

cudaError_t Machine::PeekAtLastError() { return ThisThread().last_error; }

cudaError_t Machine::GetDevice(int* device) {
  RefuseUnless(device != nullptr);
  *device = ThisThread().Device();
  return cudaSuccess;
}

#if CUDART_VERSION >= 12050
cudaError_t Machine::GetDriverEntryPointByVersion(const char* symbol, void** function, unsigned /*version*/,
                                                  unsigned long long /*flags*/,
                                                  cudaDriverEntryPointQueryResult* found) {
  return AcceptLookup(symbol, function, found);
}
#endif

#if CUDART_VERSION < 13000
cudaError_t Machine::GetDriverEntryPoint(const char* symbol, void** function, unsigned long long /*flags*/,
                                         cudaDriverEntryPointQueryResult* found) {
  return AcceptLookup(symbol, function, found);
}
#endif

cudaError_t Machine::SetDevice(int device) {
  Context& primary = StartForRuntime(device);
  ThreadContext& thread = ThisThread();
  if (!thread.contexts.empty()) thread.contexts.pop_back();
  thread.contexts.push_back(&primary);
  thread.chosen_device = device;
  return cudaSuccess;
}

cudaError_t Machine::InitDevice(int device, unsigned /*device_flags*/, unsigned flags) {
  RefuseUnless(flags == 0, cudaErrorNotSupported);  // Only then are the device's flags ignored.
  StartForRuntime(device);
  return cudaSuccess;
}

cudaError_t Machine::GetDeviceCount(int* count) {
  RefuseUnless(count != nullptr);
  *count = static_cast<int>(faults_.size());
  return cudaSuccess;
}

void Machine::RequireHealthy(const Context& context) {
  RefuseUnless(FaultOf(context) == cudaSuccess, FaultOf(context));
}

void Machine::Fault(const Context& context) {
  FaultOf(context) = cudaErrorIllegalAddress;
  const auto on_device = [&](const Queue& queue) { return queue.context->device == context.device; };
  for (const Point& end : scheduler_.BusyEnds(on_device)) scheduler_.Abandon(end.queue);
}

cudaError_t Machine::DeviceSynchronize() {
  const Context& context = Current();
  RefuseCaptures(cudaErrorStreamCaptureUnsupported,
                 [&](const Capture& capture) { return context.Includes(capture.streams.front()->Home()); });
  WaitFor(context);
  Scheduler::AcquireAllWork();
  RequireHealthy(context);
  return cudaSuccess;
}

cudaError_t Machine::DeviceReset() {
  Context& primary = Primary(ThisThread().Device());
  for (const Context& other : contexts_) {
    if (other.IsGreen() && other.owner == &primary) RefuseUnless(!other.IsActive(), cudaErrorNotPermitted);
  }
  const std::vector<Context*>& stack = ThisThread().contexts;
  if (stack.empty() || stack.back() == &primary) Stop(primary);  // Under any other context, it does nothing.
  return cudaSuccess;
}

}  // namespace harness::simulated
