// The driver's virtual memory calls: what the driver does, and what the layer adds.
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string_view>

#include "stress/runtime/interceptor.hpp"
#include "tests/runtime/mapping_fixtures.hpp"

namespace runtime_test {
namespace {

// Every call that the life of a page takes, for any thread.
cudaError_t MapAndUnmap(Addresses& addresses, const CUmemLocation& location) {
  if (const cudaError_t error = cudaSetDevice(0); error != cudaSuccess) return error;
  const CUresult result = addresses.Fill(0, 1, location);
  return harness::AsRuntimeError(result != CUDA_SUCCESS ? result : addresses.Unmap(0));
}

}  // namespace

TEST_CASE("Mapping and unmapping wait for no work", "[runtime][driver][mapping]") {
  const CUmemLocation location = EitherKind();
  Addresses addresses;
  const test::Stream stream;
  harness::Gate gate(stream);
  CHECK(SucceedsBehind(gate, [&] { return MapAndUnmap(addresses, location); }));
}

TEST_CASE("Mapping and unmapping spare another thread's global capture", "[runtime][driver][mapping]") {
  const CUmemLocation location = EitherKind();
  Addresses addresses;
  const test::Stream stream;
  Capture capture(stream);
  CHECK(OnAnotherThread([&] { return MapAndUnmap(addresses, location); }) == cudaSuccess);
  CHECK(capture.End() == cudaSuccess);
}

TEST_CASE("Unmapping needs no context, and starts none", "[runtime][driver][mapping]") {
  const CUmemLocation location = EitherKind();
  Addresses addresses;
  REQUIRE(addresses.Fill(0, 1, location) == CUDA_SUCCESS);
  REQUIRE_CUDA(cudaDeviceReset());
  CHECK(OnAnotherThread([&] { return addresses.Unmap(0); }) == CUDA_SUCCESS);
  CHECK_FALSE(IsDeviceStarted(0));
}

TEST_CASE("Copies and kernels may cross pages", "[runtime][driver][mapping]") {
  Addresses addresses;
  REQUIRE(addresses.Fill(0, 2, EitherKind()) == CUDA_SUCCESS);
  const auto report = NewPinned<harness::Mismatch>();
  const test::Stream stream;
  std::uint64_t* const across = addresses.At(1) - 1;
  const std::array<std::uint64_t, 2> sent = {7, 7};
  std::array<std::uint64_t, 2> received{};
  REQUIRE_CUDA(cudaMemcpyAsync(across, sent.data(), sizeof sent, cudaMemcpyDefault, stream));
  REQUIRE_CUDA(harness::Check(stream, across, sizeof sent, 7, report));
  REQUIRE_CUDA(harness::Stamp(stream, across, sizeof sent, 8));
  REQUIRE_CUDA(cudaMemcpyAsync(received.data(), across, sizeof received, cudaMemcpyDefault, stream));
  stream.Synchronize();
  CHECK(report->count == 0);
  CHECK(received == std::array<std::uint64_t, 2>{8, 8});
}

TEST_CASE("A fill may cross device pages, but cannot count on crossing host pages", "[runtime][driver][mapping]") {
  const CUmemLocation location = EitherKind();
  Addresses addresses;
  REQUIRE(addresses.Fill(0, 2, location) == CUDA_SUCCESS);
  const test::Stream stream;
  CHECK(cudaMemsetAsync(addresses.At(0), 1, kPage, stream) == cudaSuccess);
  // The driver has been seen both to refuse this and to allow it. The simulator takes the worse case.
  const cudaError_t across = cudaMemsetAsync(addresses.At(1) - 1, 1, kPage, stream);
  if (!harness::IsOnHost(location)) CHECK(across == cudaSuccess);
  if (harness::IsOnHost(location) && test::IsSimulated()) CHECK(across == cudaErrorInvalidValue);
  stream.Synchronize();
}

TEST_CASE("A copy to host pages is asynchronous, as to pinned memory", "[runtime][driver][mapping]") {
  Addresses addresses;
  REQUIRE(addresses.Fill(0, 1, HostNear()) == CUDA_SUCCESS);
  const DeviceMemory source = NewDeviceMemory(8);
  StampAndWait(source.As<std::uint64_t>(), 5);
  const test::Stream stream;
  harness::Gate gate(stream);
  CHECK(SucceedsBehind(gate, [&] { return cudaMemcpyAsync(addresses.At(0), source, 8, cudaMemcpyDefault, stream); }));
  stream.Synchronize();
  CHECK(*addresses.At(0) == 5);
}

TEST_CASE("Pages outlive a reset and a destroyed context", "[runtime][driver][mapping]") {
  const CUmemLocation location = EitherKind();
  Addresses addresses;
  const auto fill = [&] {
    REQUIRE(addresses.Fill(0, 1, location) == CUDA_SUCCESS);
    const test::Stream stream;
    REQUIRE_CUDA(harness::Stamp(stream, addresses.At(0), 8, 9));
    stream.Synchronize();
  };
  if (GENERATE(true, false)) {
    fill();
    REQUIRE_CUDA(cudaDeviceReset());
  } else {
    SkipUnlessSupported(ContextKind::kCreated);
    const OwnedContext context(ContextKind::kCreated);
    const ScopedContext scope(context);
    fill();
  }
  UsePrimary();
  CHECK(WordAt(addresses.At(0)) == 9);
  const harness::Resources before = harness::OutstandingResources();
  CHECK(addresses.Unmap(0) == CUDA_SUCCESS);
  const harness::Resources after = harness::OutstandingResources();
  CHECK(before.device_bytes + before.pinned_bytes == after.device_bytes + after.pinned_bytes + kPage);
}

TEST_CASE("A pointer's attributes tell where its page is", "[runtime][driver][mapping]") {
  const int last = harness::CurrentRuntime().devices - 1;
  Addresses addresses;
  REQUIRE(addresses.Map(0, Gpu(last)) == CUDA_SUCCESS);
  REQUIRE(addresses.Grant(0, 1, {Gpu(last)}) == CUDA_SUCCESS);
  REQUIRE(addresses.Fill(1, 1, HostNear()) == CUDA_SUCCESS);
  CHECK(AttributesOf(addresses.At(0) + 1).type == cudaMemoryTypeDevice);
  CHECK(AttributesOf(addresses.At(0) + 1).device == last);
  CHECK(AttributesOf(addresses.At(1) + 1).type == cudaMemoryTypeHost);
}

TEST_CASE("A peer can use a page once it has access", "[runtime][driver][mapping]") {
  test::SkipUnlessDevices(2);
  int capable = -1;
  REQUIRE(Cu().can_access_peer(&capable, 0, 0) == CUDA_SUCCESS);
  CHECK(capable == 0);
  REQUIRE(Cu().can_access_peer(&capable, 1, 0) == CUDA_SUCCESS);
  if (capable == 0) SKIP("the GPUs are not peers");
  Addresses addresses;
  REQUIRE(addresses.Map(0, Gpu(0)) == CUDA_SUCCESS);
  REQUIRE(addresses.Grant(0, 1, {Gpu(0), Gpu(1)}) == CUDA_SUCCESS);
  StampAndWait(addresses.At(0), 3, /*device=*/1);
  CHECK(WordAt(addresses.At(0)) == 3);
}

TEST_CASE("The driver refuses pages that do not fit the addresses", "[runtime][driver][mapping]") {
  const CUmemAllocationProp properties = PageOn(Gpu());
  std::size_t granularity = 0;
  REQUIRE(Cu().granularity(&granularity, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM) == CUDA_SUCCESS);
  CHECK(granularity == kPage);
  CUmemGenericAllocationHandle handle = 0;
  CHECK(Cu().create_page(&handle, kPage / 2, &properties, 0) == CUDA_ERROR_INVALID_VALUE);

  Addresses addresses(4);
  REQUIRE(addresses.Map(0, Gpu(), 2) == CUDA_SUCCESS);
  CHECK(addresses.Map(1, Gpu()) != CUDA_SUCCESS);
  // The driver may let a page run on beyond the reservation, over addresses that are not the caller's.
  if (test::IsSimulated()) CHECK(addresses.Map(3, Gpu(), 2) != CUDA_SUCCESS);
  CHECK(addresses.Grant(0, 3, {Gpu()}) != CUDA_SUCCESS);
  CHECK(addresses.Unmap(0, 1) != CUDA_SUCCESS);
  CHECK(addresses.Unmap(0, 2) == CUDA_SUCCESS);
}

TEST_CASE("A page counts as a block until its handle and its mapping are both gone", "[runtime][layer][mapping]") {
  const CUmemLocation location = EitherKind();
  using Counts = std::array<std::size_t, 5>;
  const harness::Resources start = harness::OutstandingResources();
  const auto counts = [&] {
    const harness::Resources now = harness::OutstandingResources();
    const bool pinned = harness::IsOnHost(location);
    return Counts{now.reservations - start.reservations, now.page_handles - start.page_handles,
                  now.mappings - start.mappings,
                  pinned ? now.pinned_blocks - start.pinned_blocks : now.device_blocks - start.device_blocks,
                  pinned ? now.pinned_bytes - start.pinned_bytes : now.device_bytes - start.device_bytes};
  };
  {
    Addresses addresses;
    const CUmemAllocationProp properties = PageOn(location);
    CUmemGenericAllocationHandle handle = 0;
    REQUIRE(Cu().create_page(&handle, kPage, &properties, 0) == CUDA_SUCCESS);
    CHECK(counts() == Counts{1, 1, 0, 1, kPage});
    REQUIRE(Cu().map(addresses.Address(0), kPage, 0, handle, 0) == CUDA_SUCCESS);
    REQUIRE(addresses.Map(1, location, 2) == CUDA_SUCCESS);
    CHECK(counts() == Counts{1, 1, 2, 2, 3 * kPage});
    REQUIRE(addresses.Unmap(0, 3) == CUDA_SUCCESS);
    CHECK(counts() == Counts{1, 1, 0, 1, kPage});
    REQUIRE(Cu().release_page(handle) == CUDA_SUCCESS);
  }
  CHECK(counts() == Counts{});
}

TEST_CASE("Memory limits count pages", "[runtime][layer][mapping]") {
  const CUmemLocation location = EitherKind();
  Addresses addresses;
  const harness::Resources start = harness::OutstandingResources();
  harness::LimitMemory(start.device_bytes + kPage, start.pinned_bytes + kPage);
  REQUIRE(addresses.Map(0, location) == CUDA_SUCCESS);
  CHECK(addresses.Map(1, location) == CUDA_ERROR_OUT_OF_MEMORY);
  CHECK(cudaGetLastError() == cudaSuccess);
  REQUIRE(addresses.Unmap(0) == CUDA_SUCCESS);
  CHECK(addresses.Map(1, location) == CUDA_SUCCESS);
}

TEST_CASE("Support for mapping can be taken away", "[runtime][layer][mapping]") {
  constexpr CUdevice_attribute kSupported = CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED;
  Addresses addresses;
  harness::LimitMapping(harness::MappingSupport::kDeviceOnly);
  CHECK(DeviceAttribute(kSupported) == 1);
  CHECK(addresses.Map(0, HostNear()) == CUDA_ERROR_NOT_SUPPORTED);
  CHECK(addresses.Map(0, Gpu()) == CUDA_SUCCESS);

  harness::LimitMapping(harness::MappingSupport::kNone);
  CHECK(DeviceAttribute(kSupported) == 0);
  CHECK(addresses.Map(1, Gpu()) == CUDA_ERROR_NOT_SUPPORTED);
  CUdeviceptr start = 0;
  CHECK(Cu().reserve(&start, kPage, 0, 0, 0) == CUDA_ERROR_NOT_SUPPORTED);
}

TEST_CASE("An interceptor sees the range of each mapping call, and can fail it", "[runtime][layer][mapping]") {
  struct Watcher final : harness::Interceptor {
    cudaError_t Before(const harness::Call& call) override {
      return call.name == "cuMemUnmap" ? cudaErrorUnknown : cudaSuccess;
    }
    void After(const harness::Call& call, cudaError_t /*result*/) override { calls[call.name] = call; }
    std::map<std::string_view, harness::Call> calls;
  } watcher;
  const CUmemLocation location = GENERATE(false, true) ? HostNear() : Gpu(harness::CurrentRuntime().devices - 1);
  std::optional<Addresses> addresses;
  const harness::ScopedInterceptor scope(watcher);  // Ends first, so that the page can go.
  addresses.emplace(4);
  REQUIRE(addresses->Map(1, location, 2) == CUDA_SUCCESS);
  REQUIRE(addresses->Grant(1, 2, {location}) == CUDA_SUCCESS);
  const std::size_t mappings = harness::OutstandingResources().mappings;
  CHECK(addresses->Unmap(1, 2) == CUDA_ERROR_UNKNOWN);
  CHECK(harness::OutstandingResources().mappings == mappings);

  CHECK(watcher.calls["cuMemAddressReserve"].pointer == addresses->At(0));
  CHECK(watcher.calls["cuMemAddressReserve"].bytes == 4 * kPage);
  CHECK(watcher.calls["cuMemCreate"].flags == location.type);
  CHECK(watcher.calls["cuMemCreate"].location == location.id);
  CHECK(watcher.calls["cuMemCreate"].pointer == watcher.calls["cuMemRelease"].pointer);
  for (const char* name : {"cuMemMap", "cuMemSetAccess", "cuMemUnmap"}) {
    INFO(name);
    CHECK(watcher.calls[name].pointer == addresses->At(1));
    CHECK(watcher.calls[name].bytes == 2 * kPage);
  }
}

}  // namespace runtime_test
