#include "stress/runtime/runtime.hpp"

#include <fmt/format.h>

#include <initializer_list>
#include <memory>

#include "stress/runtime/mapping.hpp"
#include "stress/runtime/page_ledger.hpp"
#include "stress/runtime/real/contexts_backend.hpp"
#include "stress/runtime/real/cuda_backend.hpp"
#include "stress/runtime/real/survey.hpp"
#include "stress/runtime/resource_ledger.hpp"
#include "stress/runtime/simulated/simulator.hpp"
#include "stress/runtime/thread_state.hpp"

namespace harness {
namespace {

constexpr int kDefaultSimulatedDevices = 4;
constexpr int kMaxDevices = 64;

/// Changes only in StartRuntime, while no call is in flight.
struct Selection {
  std::shared_ptr<Backend> backend = std::make_shared<CudaBackend>();
  simulated::Simulator* simulator = nullptr;  // The back end, if it is the simulator.
  RuntimeInfo info{RuntimeKind::kCuda, 0, 0, "cuda: not started"};
  bool gpus_started = false;
};

/// Never destroyed, because allocators free memory while the process exits.
Selection& Selected() {
  static auto* const selection = new Selection;
  return *selection;
}

void StartSimulator(int devices) {
  if (devices == 0) devices = kDefaultSimulatedDevices;
  Selection& selection = Selected();
  // The old machine goes first, so that the new one is likely to get the same addresses and a replay is exact.
  selection.backend.reset();
  const auto simulator = std::make_shared<simulated::Simulator>(devices);
  selection.backend = simulator;
  selection.simulator = simulator.get();
  selection.info = {RuntimeKind::kSimulated, devices, 0,
                    fmt::format("simulated: {} modelled GPU{} on the CPU", devices, devices == 1 ? "" : "s")};
}

void StartGpus(const RuntimeConfig& config, const GpuSurvey& gpus) {
  Selection& selection = Selected();
  if (gpus.count == 0) throw NoGpuError(fmt::format("no usable GPU: {}", gpus.problem));
  if (selection.gpus_started) throw EnvironmentError("a GPU runtime can start only once in a process");
  const int devices = config.devices == 0 ? gpus.count : config.devices;
  if (config.kind == RuntimeKind::kCuda && devices > gpus.count) {
    throw EnvironmentError(fmt::format("{} devices asked for, but there {} only {}; the contexts runtime can stand in",
                                       devices, gpus.count == 1 ? "is" : "are", gpus.count));
  }
  const int used = std::min(devices, gpus.count);
  const std::string hardware = fmt::format("{} x {}", used, gpus.hardware.gpus.front().name);
  if (config.kind == RuntimeKind::kContexts || devices > gpus.count) {
    selection.backend = std::make_shared<ContextsBackend>(devices, used);
    selection.info = {RuntimeKind::kContexts, devices, used,
                      fmt::format("contexts: {} context{} on {}", devices, devices == 1 ? "" : "s", hardware)};
  } else {
    selection.backend = std::make_shared<CudaBackend>(devices);
    selection.info = {RuntimeKind::kCuda, devices, used, "cuda: " + hardware};
  }
  selection.info.hardware = gpus.hardware;
  selection.info.hardware.gpus.resize(static_cast<std::size_t>(used));
  selection.simulator = nullptr;
  selection.gpus_started = true;
}

simulated::Simulator& SimulatorWith(std::initializer_list<int> devices) {
  if (Selected().simulator == nullptr) throw EnvironmentError("only the simulator can do this");
  for (const int device : devices) {
    if (device < 0 || device >= Selected().info.devices) throw EnvironmentError(fmt::format("no device {}", device));
  }
  return *Selected().simulator;
}

}  // namespace

Backend& EnterBackend() {
  Backend& backend = *Selected().backend;
  backend.Enter();
  return backend;
}

RuntimeInfo StartRuntime(const RuntimeConfig& config) {
  const InsideScope inside;
  if (config.devices < 0 || config.devices > kMaxDevices) {
    throw EnvironmentError(fmt::format("{} devices asked for; the range is 1 to {}", config.devices, kMaxDevices));
  }
  const GpuSurvey gpus = config.kind == RuntimeKind::kSimulated ? GpuSurvey{} : SurveyGpus();
  if (config.kind == RuntimeKind::kSimulated || (config.kind == RuntimeKind::kAuto && gpus.none_expected)) {
    StartSimulator(config.devices);
  } else {
    StartGpus(config, gpus);
  }
  ThePageLedger().Clear();
  TheLedger().Restart(/*itemise_handles=*/CurrentRuntime().kind != RuntimeKind::kCuda);
  return CurrentRuntime();
}

const RuntimeInfo& CurrentRuntime() { return Selected().info; }

Resources OutstandingResources() {
  const InsideScope inside;
  Resources resources = TheLedger().Outstanding();
  ThePageLedger().AddCounts(resources);
  return resources;
}

void LimitMemory(std::size_t device_bytes, std::size_t pinned_bytes) {
  const InsideScope inside;
  TheLedger().Limit(device_bytes, pinned_bytes);
}

void LimitMapping(MappingSupport support) { TheLedger().LimitMapping(support); }

void LimitDriverVersion(int version) { TheLedger().LimitDriverVersion(version); }

void SimulateDeviceMemory(std::size_t bytes) {
  const InsideScope inside;
  SimulatorWith({}).SetDeviceBytes(bytes);
}

void SimulateTakenDevice(int device) {
  const InsideScope inside;
  SimulatorWith({device}).GiveToAnotherProcess(device);
}

void SimulateNoConcurrentManagedAccess(int device) {
  const InsideScope inside;
  SimulatorWith({device}).DenyConcurrentManagedAccess(device);
}

void SimulateNumaNode(int device, int node) {
  const InsideScope inside;
  SimulatorWith({device}).SetNumaNode(device, node);
}

void SimulatePeerAccess(int device, int owner, bool capable) {
  const InsideScope inside;
  SimulatorWith({device, owner}).SetPeerAccess(device, owner, capable);
}

std::optional<MappedPage> SimulatedPageAt(const void* address) {
  const InsideScope inside;
  return SimulatorWith({}).PageAt(address);
}

std::vector<std::string> TakeViolations() {
  const InsideScope inside;
  simulated::Simulator* simulator = Selected().simulator;
  return simulator != nullptr ? simulator->TakeViolations() : std::vector<std::string>();
}

void SimulateLag(std::uint64_t seed) {
  const InsideScope inside;
  if (simulated::Simulator* simulator = Selected().simulator) simulator->StartLag(seed);
}

}  // namespace harness
