#include "stress/runtime/simulated/simulator.hpp"

#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <type_traits>
#include <utility>

#include "stress/runtime/resource_ledger.hpp"
#include "stress/runtime/thread_state.hpp"

namespace harness::simulated {
namespace {

std::uint64_t machines_made = 0;  // Changes only while no call is in flight.
std::atomic<bool> shut_down{false};
thread_local ThreadContext* thread_context = nullptr;

void DeleteThreadContext(void* context) {
  const InsideScope inside;
  const Unseen unseen;
  thread_context = nullptr;
  delete static_cast<ThreadContext*>(context);
}

// A key's destructor runs after those of thread_local objects, which may still make CUDA calls.
pthread_key_t ThreadContextKey() {
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    pthread_key_create(&made, DeleteThreadContext);
    return made;
  }();
  return key;
}

// To the program's code, this thread looks like one of the driver's.
void RunAsDriverThread(const std::function<void()>& action) {
  ThreadContext borrowed;
  borrowed.machine = ThisThread().machine;
  borrowed.in_host_function = true;
  const ScopedValue context(thread_context, &borrowed);
  const ScopedValue layer(layer_thread, LayerThread{});
  const Seen seen;
  action();
}

}  // namespace

ThreadContext& ThisThread() {
  if (thread_context == nullptr) {
    const Unseen unseen;
    thread_context = new ThreadContext;
    pthread_setspecific(ThreadContextKey(), thread_context);
  }
  return *thread_context;
}

class Simulator::QueueGate final : public Gate::State {
 public:
  QueueGate(std::shared_ptr<Simulator> simulator, QueuePtr queue)
      : simulator_(std::move(simulator)), queue_(std::move(queue)) {}

  void Open() override {
    const Scheduler::Session session(simulator_->scheduler_);
    if (queue_ != nullptr) simulator_->scheduler_.Abandon(std::exchange(queue_, nullptr));
  }

 private:
  std::shared_ptr<Simulator> simulator_;
  QueuePtr queue_;  // Guarded by the session's lock. Null once open.
};

Simulator::Simulator(int devices)
    : serial_(++machines_made), scheduler_(RunAsDriverThread), machine_(scheduler_, devices) {
  // As with the real runtime, static objects that are older than its start are destroyed after its end.
  if (serial_ == 1) std::atexit([] { shut_down.store(true, std::memory_order_relaxed); });
}

void Simulator::Enter() {
  ThreadContext& thread = ThisThread();
  if (thread.machine == serial_) return;
  const Unseen unseen;
  thread = {};
  thread.machine = serial_;
}

cudaError_t Simulator::Fail(cudaError_t error) { return ThisThread().last_error = error; }

template <typename Body>
auto Simulator::Run(std::string_view call, Body body) -> decltype(body()) {
  const auto refuse = [&](cudaError_t error) {
    if constexpr (std::is_same_v<decltype(body()), CUresult>) {
      return AsDriverError(error);
    } else {
      return Fail(error);
    }
  };
  if (shut_down.load(std::memory_order_relaxed) && call != "cudaGetDeviceCount")
    return refuse(cudaErrorCudartUnloading);
  if (ThisThread().in_host_function && call != "cudaGetLastError" && call != "cudaPeekAtLastError") {
    return refuse(cudaErrorNotPermitted);
  }
  const Scheduler::Session session(scheduler_);
  machine_.SetCall(call);
  try {
    return body();
  } catch (const Refusal& refusal) {
    return refuse(refusal.error);
  }
}

#define HARNESS_CALL(name, suffix, parameters, arguments) \
  cudaError_t Simulator::name parameters {                \
    return Run("cuda" #name, [&] {                        \
      constexpr bool kBinds = BindsContext("cuda" #name); \
      if (kBinds) machine_.Bind();                        \
      return machine_.name arguments;                     \
    });                                                   \
  }
#include "stress/runtime/calls.def"

#define HARNESS_DRIVER_CALL(name, suffix, first, last, parameters, arguments) \
  CUresult Simulator::Cu##name parameters {                                   \
    return Run("cu" #name, [&] { return machine_.Cu##name arguments; });      \
  }
#include "stress/runtime/driver_calls.def"

bool Simulator::Supports(ContextKind kind) {
  return kind != ContextKind::kGreen || TheLedger().DriverVersion() >= kFirstWithGreenContexts;
}

CUresult Simulator::CreateContext(ContextKind kind, int device, CUcontext* context) {
  return Run("a context's creation", [&] {
    *context = machine_.CreateContext(kind, device);
    return CUDA_SUCCESS;
  });
}

CUresult Simulator::DestroyContext(CUcontext context) {
  return Run("a context's destruction", [&] {
    machine_.DestroyContext(context);
    return CUDA_SUCCESS;
  });
}

cudaError_t Simulator::Launch(cudaStream_t stream, const Kernel& kernel) {
  return Run("a kernel launch", [&] { return machine_.Launch(stream, kernel); });
}

cudaError_t Simulator::CloseGate(cudaStream_t stream, std::shared_ptr<Gate::State>& gate) {
  QueuePtr queue;
  const cudaError_t error = Run("a gate", [&] {
    queue = machine_.CloseGate(stream);
    return cudaSuccess;
  });
  gate = std::make_shared<QueueGate>(shared_from_this(), std::move(queue));
  return error;
}

void Simulator::StartLag(std::uint64_t seed) {
  const Scheduler::Session session(scheduler_);
  scheduler_.StartLag(seed);
}

void Simulator::SetDeviceBytes(std::size_t bytes) {
  const Scheduler::Session session(scheduler_);
  machine_.SetDeviceBytes(bytes);
}

void Simulator::SetNumaNode(int device, int node) {
  const Scheduler::Session session(scheduler_);
  machine_.SetNumaNode(device, node);
}

void Simulator::SetPeerAccess(int device, int owner, bool capable) {
  const Scheduler::Session session(scheduler_);
  machine_.SetPeerAccess(device, owner, capable);
}

void Simulator::GiveToAnotherProcess(int device) {
  const Scheduler::Session session(scheduler_);
  machine_.GiveToAnotherProcess(device);
}

void Simulator::DenyConcurrentManagedAccess(int device) {
  const Scheduler::Session session(scheduler_);
  machine_.DenyConcurrentManagedAccess(device);
}

std::optional<MappedPage> Simulator::PageAt(const void* address) {
  const Scheduler::Session session(scheduler_);
  return machine_.PageAt(address);
}

std::vector<std::string> Simulator::TakeViolations() {
  const Scheduler::Session session(scheduler_);
  const std::vector<std::string> taken = machine_.TakeViolations();
  return {taken.begin(), taken.end()};  // A copy that this thread allocated, and so may free in the sanitizer's sight.
}

}  // namespace harness::simulated
