// The layer between a program and the CUDA runtime. Linking `harness_runtime` reroutes the program's CUDA calls here,
// so the allocators under test need no hooks.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <stdexcept>
#include <string>
#include <vector>

namespace harness {

enum class RuntimeKind { kAuto, kCuda, kContexts, kSimulated };

struct RuntimeConfig {
  RuntimeKind kind = RuntimeKind::kAuto;
  int devices = 0;  // 0: every GPU there is, or four simulated ones.
};

struct GpuIdentity {
  std::string name;
  std::string uuid;  // As nvidia-smi -L prints it for a whole GPU.
};

/// What a real back end runs on. Empty for the simulator.
struct Hardware {
  std::string driver_version;  // Such as "580.65.06"; empty if the driver's library does not carry it in its name.
  std::string driver_cuda;     // The newest CUDA that the driver supports, such as "13.0".
  std::vector<GpuIdentity> gpus;
};

struct RuntimeInfo {
  RuntimeKind kind = RuntimeKind::kSimulated;  // Never kAuto.
  int devices = 0;
  int physical_gpus = 0;
  std::string description;  // For people, such as "contexts: 4 contexts on 1 x NVIDIA H100".
  Hardware hardware{};      // With the GPUs in use alone.
};

/// The machine cannot give what was asked. The message names the cause.
class EnvironmentError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A real back end was asked for, and there is no GPU or no driver.
class NoGpuError : public EnvironmentError {
 public:
  using EnvironmentError::EnvironmentError;
};

/// Chooses the back end; until then calls go to the real runtime. A real back end starts once a process, and not
/// before a fork. Starting the simulator again gives a fresh machine. kAuto simulates only where no driver is installed
/// or CUDA_VISIBLE_DEVICES hides every GPU. Throws EnvironmentError.
RuntimeInfo StartRuntime(const RuntimeConfig& config);
const RuntimeInfo& CurrentRuntime();

/// What the program has obtained through the layer and not given back. The harness's own objects are not counted.
/// A page from cuMemCreate counts as a block, until it has neither a handle nor a mapping. Managed memory counts as
/// device memory, here and towards the limit.
struct Resources {
  std::size_t device_blocks = 0;
  std::size_t device_bytes = 0;
  std::size_t pinned_blocks = 0;
  std::size_t pinned_bytes = 0;
  std::size_t events = 0;
  std::size_t streams = 0;
  std::size_t reservations = 0;  // Of addresses. These three outlive every context.
  std::size_t page_handles = 0;
  std::size_t mappings = 0;
};
Resources OutstandingResources();

/// Makes cudaMalloc (per device), cudaHostAlloc and cuMemCreate run out of memory beyond these totals, on any back end,
/// just as the driver would. SIZE_MAX lifts a limit.
void LimitMemory(std::size_t device_bytes, std::size_t pinned_bytes);

/// Stands in for an older driver, on any back end, with the differences that driver_types.hpp lists. Functions that
/// were looked up before stay as they are. INT_MAX lifts the limit, and the simulator is then the newest driver.
void LimitDriverVersion(int version);

/// Gives each simulated GPU this much memory, instead of 64 GiB. Call it before any is allocated. Throws
/// EnvironmentError on another back end.
void SimulateDeviceMemory(std::size_t bytes);

/// Another process takes a simulated GPU that is in exclusive mode, so this one can no longer start it.
void SimulateTakenDevice(int device);

/// Makes a simulated GPU say that the CPU may not touch managed memory while any kernel runs.
void SimulateNoConcurrentManagedAccess(int device);

/// Misuse that the simulator saw since the last call: whatever crashes the real driver, and work on released memory.
std::vector<std::string> TakeViolations();

}  // namespace harness
