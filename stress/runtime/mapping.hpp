// Shaping and inspecting the memory that a program maps with the driver's virtual memory calls. A page is what one
// cuMemCreate makes. StartRuntime restores every default.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

namespace harness {

enum class MappingSupport {
  kFull,
  kDeviceOnly,  // As an old driver: cuMemCreate says CUDA_ERROR_NOT_SUPPORTED to a location on the host.
  kNone,        // The device attribute is 0, and cuMemAddressReserve and cuMemCreate say CUDA_ERROR_NOT_SUPPORTED.
};

/// Takes support away, on any back end.
void LimitMapping(MappingSupport support);

// The rest needs the simulator, and throws EnvironmentError on another back end or for a device that does not exist.

/// The NUMA node nearest to a device, or -1 for a system without NUMA. By default, devices alternate between 0 and 1.
void SimulateNumaNode(int device, int node);
/// Whether `device` can be given access to the pages of `owner`. By default every device can.
void SimulatePeerAccess(int device, int owner, bool capable);

struct MappedPage {
  const void* start = nullptr;
  std::size_t bytes = 0;
  bool on_host = false;
  int location = 0;          // The NUMA node of a page on the host, and else the device.
  std::vector<int> devices;  // Those that cuMemSetAccess lets read and write it, in ascending order.
  bool host_access = false;  // Whether it lets the CPU do so.
};

/// The page that is mapped at an address, if any.
std::optional<MappedPage> SimulatedPageAt(const void* address);

}  // namespace harness
