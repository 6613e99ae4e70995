// The headers do not include cuda.h, and have their own copies of what they need from it.
#include <cudaTypedefs.h>

#include <climits>
#include <cstddef>
#include <string>
#include <type_traits>

#include "caching_allocator/detail/gpu/driver_api.hpp"
#include "tests/runtime/fixtures.hpp"

namespace driver_copies_test {

namespace ours = caching_allocator::detail;
namespace driver = ours::driver;

template <typename T>
constexpr bool kIsNumber = std::is_integral_v<T> || std::is_enum_v<T>;

// Whether a call passes the two alike: they are numbers of one size, or point to what is passed alike.
template <typename Ours, typename Theirs>
constexpr bool IsPassedAlike() {
  if constexpr (std::is_same_v<Ours, Theirs>) {
    return true;
  } else if constexpr (std::is_void_v<Ours> || std::is_void_v<Theirs>) {
    return std::is_void_v<Ours> && std::is_class_v<Theirs>;  // An opaque handle.
  } else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    return IsPassedAlike<std::remove_const_t<std::remove_pointer_t<Ours>>,
                         std::remove_const_t<std::remove_pointer_t<Theirs>>>();
  } else {
    return !std::is_pointer_v<Ours> && !std::is_pointer_v<Theirs> && kIsNumber<Ours> == kIsNumber<Theirs> &&
           sizeof(Ours) == sizeof(Theirs);
  }
}

// Gives the name of the type in cudaTypedefs.h that goes with what the function asks the driver for.
template <typename... Ours, typename... Theirs>
std::string TypeAskedFor(ours::DriverFunction<Ours...>& function, CUresult (* /*type*/)(Theirs...)) {
  static_assert((IsPassedAlike<Ours, Theirs>() && ...));
  static std::string name;
  name.clear();
  const auto note = [](const char* symbol, void**, int version, unsigned long long, void*) {
    name = std::string("PFN_") + symbol + "_v" + std::to_string(version);
    return int{CUDA_ERROR_UNKNOWN};  // So the function stays as it is.
  };
  static_cast<void>(function.Load(note, INT_MAX));
  return name;
}

// NOLINTNEXTLINE(bugprone-macro-parentheses): one argument is a type.
#define CHECK_FUNCTION(function, type) CHECK(TypeAskedFor(driver::function, type{}) == #type)

TEST_CASE("Each driver function has the signature of the version that we ask for", "[runtime][copies]") {
  CHECK_FUNCTION(get_version, PFN_cuDriverGetVersion_v2020);
  CHECK_FUNCTION(get_current_context, PFN_cuCtxGetCurrent_v4000);
  CHECK_FUNCTION(get_context_id, PFN_cuCtxGetId_v12000);
  CHECK_FUNCTION(get_context_device, PFN_cuCtxGetDevice_v2000);
  CHECK_FUNCTION(push_context, PFN_cuCtxPushCurrent_v4000);
  CHECK_FUNCTION(pop_context, PFN_cuCtxPopCurrent_v4000);
  CHECK_FUNCTION(get_primary_state, PFN_cuDevicePrimaryCtxGetState_v7000);
  CHECK_FUNCTION(retain_primary, PFN_cuDevicePrimaryCtxRetain_v7000);
  CHECK_FUNCTION(release_primary, PFN_cuDevicePrimaryCtxRelease_v11000);
  CHECK_FUNCTION(get_stream_context, PFN_cuStreamGetCtx_v9020);
  CHECK_FUNCTION(is_stream_capturing, PFN_cuStreamIsCapturing_v10000);
  CHECK_FUNCTION(get_stream_id, PFN_cuStreamGetId_v12000);
  CHECK_FUNCTION(exchange_capture_mode, PFN_cuThreadExchangeStreamCaptureMode_v10010);
  CHECK_FUNCTION(get_pointer_attribute, PFN_cuPointerGetAttribute_v4000);
  CHECK_FUNCTION(get_plain_capture_info, PFN_cuStreamGetCaptureInfo_v11030);
  CHECK_FUNCTION(get_plain_dependencies, PFN_cuGraphNodeGetDependencies_v10000);
  CHECK_FUNCTION(get_device_attribute, PFN_cuDeviceGetAttribute_v2000);
  CHECK_FUNCTION(can_access_peer, PFN_cuDeviceCanAccessPeer_v4000);
  CHECK_FUNCTION(reserve_addresses, PFN_cuMemAddressReserve_v10020);
  CHECK_FUNCTION(free_addresses, PFN_cuMemAddressFree_v10020);
  CHECK_FUNCTION(get_page_granularity, PFN_cuMemGetAllocationGranularity_v10020);
  CHECK_FUNCTION(create_page, PFN_cuMemCreate_v10020);
  CHECK_FUNCTION(release_page, PFN_cuMemRelease_v10020);
  CHECK_FUNCTION(map_page, PFN_cuMemMap_v10020);
  CHECK_FUNCTION(unmap_page, PFN_cuMemUnmap_v10020);
  CHECK_FUNCTION(set_page_access, PFN_cuMemSetAccess_v10020);
#if CUDA_VERSION >= 12040
  CHECK_FUNCTION(get_capture_info, PFN_cuStreamGetCaptureInfo_v12030);
  CHECK_FUNCTION(get_dependencies, PFN_cuGraphNodeGetDependencies_v12030);
  CHECK_FUNCTION(get_stream_green_context, PFN_cuStreamGetGreenCtx_v12040);
#endif
}

// NOLINTBEGIN(bugprone-macro-parentheses): two arguments are types.
#define SAME_FIELD(Ours, ours_field, Theirs, their_field)                      \
  static_assert(offsetof(Ours, ours_field) == offsetof(Theirs, their_field) && \
                sizeof(Ours{}.ours_field) == sizeof(Theirs{}.their_field))
// NOLINTEND(bugprone-macro-parentheses)

static_assert(sizeof(ours::PageProperties) == sizeof(CUmemAllocationProp));
static_assert(sizeof(ours::PageAccess) == sizeof(CUmemAccessDesc));
SAME_FIELD(ours::PageLocation, type, CUmemLocation, type);
SAME_FIELD(ours::PageLocation, id, CUmemLocation, id);
SAME_FIELD(ours::PageProperties, type, CUmemAllocationProp, type);
SAME_FIELD(ours::PageProperties, shareable_as, CUmemAllocationProp, requestedHandleTypes);
SAME_FIELD(ours::PageProperties, location, CUmemAllocationProp, location);
SAME_FIELD(ours::PageProperties, windows_attributes, CUmemAllocationProp, win32HandleMetaData);
SAME_FIELD(ours::PageProperties, compression, CUmemAllocationProp, allocFlags.compressionType);
SAME_FIELD(ours::PageProperties, rdma_capable, CUmemAllocationProp, allocFlags.gpuDirectRDMACapable);
SAME_FIELD(ours::PageProperties, usage, CUmemAllocationProp, allocFlags.usage);
SAME_FIELD(ours::PageAccess, location, CUmemAccessDesc, location);
SAME_FIELD(ours::PageAccess, flags, CUmemAccessDesc, flags);

static_assert(ours::PageLocation::kDevice == CU_MEM_LOCATION_TYPE_DEVICE);
static_assert(ours::PageProperties().type == CU_MEM_ALLOCATION_TYPE_PINNED);
static_assert(ours::PageProperties().shareable_as == CU_MEM_HANDLE_TYPE_NONE);
static_assert(ours::PageAccess().flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
static_assert(ours::kConcurrentManagedAttribute == CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS);
static_assert(ours::kCanMapAttribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
static_assert(ours::kRdmaAttribute == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
static_assert(ours::kBufferIdAttribute == CU_POINTER_ATTRIBUTE_BUFFER_ID);

#if CUDA_VERSION >= 12030
SAME_FIELD(ours::EdgeData, from_port, CUgraphEdgeData, from_port);
static_assert(ours::EdgeData::kAtEnd == CU_GRAPH_KERNEL_NODE_PORT_DEFAULT);
static_assert(ours::EdgeData::kAtTrigger == CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC);
static_assert(ours::EdgeData::kAtTrigger < CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER);
static_assert(ours::PageLocation::kHostNode == CU_MEM_LOCATION_TYPE_HOST_NUMA);
static_assert(ours::kHostNodeAttribute == CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID);
#endif

// The engine reads the driver's errors as the runtime's.
constexpr bool IsSameError(int runtime, int in_driver) { return runtime == in_driver; }
static_assert(IsSameError(cudaErrorInvalidValue, CUDA_ERROR_INVALID_VALUE));
static_assert(IsSameError(cudaErrorMemoryAllocation, CUDA_ERROR_OUT_OF_MEMORY));
static_assert(IsSameError(cudaErrorInvalidDevice, CUDA_ERROR_INVALID_DEVICE));
static_assert(IsSameError(cudaErrorDeviceUninitialized, CUDA_ERROR_INVALID_CONTEXT));
static_assert(IsSameError(cudaErrorContextIsDestroyed, CUDA_ERROR_CONTEXT_IS_DESTROYED));
static_assert(IsSameError(cudaErrorPeerAccessUnsupported, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED));
static_assert(IsSameError(cudaErrorTooManyPeers, CUDA_ERROR_TOO_MANY_PEERS));
static_assert(IsSameError(cudaErrorNotPermitted, CUDA_ERROR_NOT_PERMITTED));
static_assert(IsSameError(cudaErrorNotSupported, CUDA_ERROR_NOT_SUPPORTED));
static_assert(IsSameError(cudaErrorStreamCaptureImplicit, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT));
#if CUDA_VERSION >= 13010
static_assert(IsSameError(ours::kStreamDetached, CUDA_ERROR_STREAM_DETACHED));
#endif

}  // namespace driver_copies_test
