// The driver's virtual memory calls. None of them waits for work, minds a capture, or needs or starts a context.
#include <algorithm>

#include "stress/runtime/simulated/machine.hpp"

namespace harness::simulated {

Machine::Topology& Machine::TopologyOf(int device) {
  RefuseUnless(device >= 0 && static_cast<std::size_t>(device) < topology_.size(), cudaErrorInvalidDevice);
  return topology_[static_cast<std::size_t>(device)];
}

void Machine::SetNumaNode(int device, int node) { TopologyOf(device).numa_node = node; }

void Machine::SetPeerAccess(int device, int owner, bool capable) {
  TopologyOf(owner);
  TopologyOf(device).cut_off_from.set(static_cast<std::size_t>(owner), !capable);
}

bool Machine::CanReach(int device, int owner) {
  TopologyOf(owner);
  return !TopologyOf(device).cut_off_from.test(static_cast<std::size_t>(owner)) || device == owner;
}

void Machine::CheckLocation(const CUmemLocation& location) {
  if (location.type == CU_MEM_LOCATION_TYPE_DEVICE) {
    TopologyOf(location.id);
    return;
  }
  const auto reaches = [&](const Topology& device) { return location.id <= std::max(device.numa_node, 0); };
  RefuseUnless(location.type == kHostNumaLocation && location.id >= 0);
  RefuseUnless(std::any_of(topology_.begin(), topology_.end(), reaches));
}

std::optional<MappedPage> Machine::PageAt(const void* address) {
  const Mapping* mapping = address_space_.Find(address);
  if (mapping == nullptr) return std::nullopt;
  const Page& page = *mapping->page;
  MappedPage found{
      reinterpret_cast<const void*>(mapping->start), page.bytes, page.on_host, page.location, {}, mapping->host_access};
  for (int device = 0; static_cast<std::size_t>(device) < topology_.size(); ++device) {
    if (mapping->Admits(device)) found.devices.push_back(device);
  }
  return found;
}

CUresult Machine::CuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  RefuseUnless(value != nullptr);
  if (attribute == CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS) {
    *value = TopologyOf(device).has_concurrent_managed_access ? 1 : 0;
    return CUDA_SUCCESS;
  }
  const int node = TopologyOf(device).numa_node;
  RefuseUnless(attribute == kHostNumaIdAttribute ||
                   attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED ||
                   attribute == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
               cudaErrorNotSupported);
  *value = attribute == kHostNumaIdAttribute ? node : 1;
  return CUDA_SUCCESS;
}

CUresult Machine::CuDeviceCanAccessPeer(int* capable, CUdevice device, CUdevice owner) {
  RefuseUnless(capable != nullptr);
  *capable = CanReach(device, owner) && device != owner ? 1 : 0;
  return CUDA_SUCCESS;
}

CUresult Machine::CuMemGetAllocationGranularity(std::size_t* bytes, const CUmemAllocationProp* properties,
                                                CUmemAllocationGranularity_flags /*option*/) {
  RefuseUnless(bytes != nullptr && properties != nullptr && properties->type == CU_MEM_ALLOCATION_TYPE_PINNED);
  CheckLocation(properties->location);
  *bytes = AddressSpace::kGranularity;
  return CUDA_SUCCESS;
}

CUresult Machine::CuMemAddressReserve(CUdeviceptr* start, std::size_t bytes, std::size_t alignment,
                                      CUdeviceptr /*hint*/, unsigned long long flags) {
  RefuseUnless(start != nullptr && flags == 0);
  *start = address_space_.Reserve(bytes, alignment);
  return CUDA_SUCCESS;
}

CUresult Machine::CuMemAddressFree(CUdeviceptr start, std::size_t bytes) {
  address_space_.Free(start, bytes);
  return CUDA_SUCCESS;
}

CUresult Machine::CuMemCreate(CUmemGenericAllocationHandle* handle, std::size_t bytes,
                              const CUmemAllocationProp* properties, unsigned long long flags) {
  RefuseUnless(handle != nullptr && properties != nullptr && flags == 0);
  RefuseUnless(properties->type == CU_MEM_ALLOCATION_TYPE_PINNED);
  const CUmemLocation& location = properties->location;
  CheckLocation(location);
  RefuseUnless(!IsOnHost(location) || properties->allocFlags.gpuDirectRDMACapable == 0);
  *handle = address_space_.Create(IsOnHost(location), location.id, bytes);
  return CUDA_SUCCESS;
}

CUresult Machine::CuMemRelease(CUmemGenericAllocationHandle handle) {
  address_space_.Release(handle);
  return CUDA_SUCCESS;
}

CUresult Machine::CuMemMap(CUdeviceptr start, std::size_t bytes, std::size_t offset,
                           CUmemGenericAllocationHandle handle, unsigned long long flags) {
  RefuseUnless(offset == 0 && flags == 0);
  address_space_.Map(start, bytes, handle);
  return CUDA_SUCCESS;
}

CUresult Machine::CuMemUnmap(CUdeviceptr start, std::size_t bytes) {
  address_space_.Unmap(start, bytes);
  return CUDA_SUCCESS;
}

void Machine::CheckGrant(const CUmemAccessDesc& grant, const Page& page) {
  CheckLocation(grant.location);
  RefuseUnless(grant.flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE || grant.flags == CU_MEM_ACCESS_FLAGS_PROT_NONE,
               cudaErrorNotSupported);
  if (page.on_host) return;
  RefuseUnless(!IsOnHost(grant.location), cudaErrorNotSupported);
  RefuseUnless(CanReach(grant.location.id, page.location), cudaErrorInvalidDevice);
}

CUresult Machine::CuMemSetAccess(CUdeviceptr start, std::size_t bytes, const CUmemAccessDesc* grants,
                                 std::size_t count) {
  RefuseUnless(grants != nullptr && count != 0);
  const std::vector<Mapping*> mappings = address_space_.Exactly(start, bytes);
  for (const Mapping* mapping : mappings) {
    std::for_each(grants, grants + count, [&](const CUmemAccessDesc& grant) { CheckGrant(grant, *mapping->page); });
  }
  for (Mapping* mapping : mappings) {
    std::for_each(grants, grants + count, [&](const CUmemAccessDesc& grant) { mapping->Apply(grant); });
  }
  return CUDA_SUCCESS;
}

}  // namespace harness::simulated
