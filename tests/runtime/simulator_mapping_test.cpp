// What only the simulator can show of the driver's virtual memory calls.
#include <vector>

#include "tests/runtime/mapping_fixtures.hpp"

namespace runtime_test {

TEST_CASE("Work on a page that has been unmapped is a violation", "[runtime][simulator][mapping]") {
  test::SkipUnlessSimulated();
  const CUmemLocation location = EitherKind();
  Addresses addresses;
  REQUIRE(addresses.Fill(0, 2, location) == CUDA_SUCCESS);
  StampAndWait(addresses.At(1), 1);
  const test::Stream stream;
  SECTION("issued afterwards") {
    REQUIRE(addresses.Unmap(1) == CUDA_SUCCESS);
    CHECK(harness::Stamp(stream, addresses.At(1) - 1, 16, 2) == cudaErrorIllegalAddress);
    CheckOneViolation("released memory");
    CHECK(cudaMemsetAsync(addresses.At(1), 0, 8, stream) == cudaErrorInvalidValue);
    CheckOneViolation("released memory");
  }
  SECTION("issued before, even if a new page has taken its place") {
    harness::Gate gate(stream);
    REQUIRE_CUDA(harness::Stamp(stream, addresses.At(1) - 1, 16, 2));
    REQUIRE(addresses.Unmap(1) == CUDA_SUCCESS);
    REQUIRE(addresses.Fill(1, 1, location) == CUDA_SUCCESS);
    gate.Open();
    CheckOneViolation("work ran on released memory");
    CHECK(WordAt(addresses.At(1)) == 0);
  }
}

TEST_CASE("Only the devices that were given access can use a page", "[runtime][simulator][mapping]") {
  test::SkipUnlessSimulated();
  harness::SimulatePeerAccess(/*device=*/2, /*owner=*/1, false);
  int capable = -1;
  REQUIRE(Cu().can_access_peer(&capable, 2, 1) == CUDA_SUCCESS);
  CHECK(capable == 0);
  Addresses addresses;
  REQUIRE(addresses.Map(0, Gpu(1)) == CUDA_SUCCESS);
  CHECK(cudaMemsetAsync(addresses.At(0), 0, 8, test::Stream(1)) == cudaErrorInvalidValue);
  CheckOneViolation("no access");
  CHECK(addresses.Grant(0, 1, {Gpu(1), Gpu(2)}) == CUDA_ERROR_INVALID_DEVICE);
  REQUIRE(addresses.Grant(0, 1, {Gpu(3), Gpu(1)}) == CUDA_SUCCESS);
  CHECK(harness::SimulatedPageAt(addresses.At(0)).value_or(harness::MappedPage{}).devices == std::vector{1, 3});
  CHECK(harness::Stamp(test::Stream(0), addresses.At(0), 8, 1) == cudaErrorIllegalAddress);
  CheckOneViolation("no access");
}

TEST_CASE("Host pages lie on the NUMA node that was asked for", "[runtime][simulator][mapping]") {
  test::SkipUnlessSimulated();
  CHECK(HostNear(1).id == 1);
  CHECK(HostNear(2).id == 0);
  Addresses addresses;
  CHECK(addresses.Map(0, {harness::kHostNumaLocation, 5}) == CUDA_ERROR_INVALID_VALUE);
  harness::SimulateNumaNode(2, 5);
  REQUIRE(addresses.Fill(0, 1, HostNear(2)) == CUDA_SUCCESS);
  const auto page = harness::SimulatedPageAt(addresses.At(1) - 1).value_or(harness::MappedPage{});
  CHECK((page.on_host && page.host_access));
  CHECK(page.location == 5);
  CHECK_FALSE(harness::SimulatedPageAt(addresses.At(1)).has_value());
  CHECK_THROWS_AS(harness::SimulateNumaNode(4, 0), harness::EnvironmentError);
}

TEST_CASE("Pages take up a simulated device's memory, and addresses do not", "[runtime][simulator][mapping]") {
  test::SkipUnlessSimulated();
  std::size_t free = 0;
  std::size_t total = 0;
  REQUIRE_CUDA(cudaMemGetInfo(&free, &total));
  Addresses addresses(4 * total / kPage);
  REQUIRE(addresses.Map(1, Gpu(), total / kPage - 1) == CUDA_SUCCESS);
  REQUIRE_CUDA(cudaMemGetInfo(&free, &total));
  CHECK(free == kPage);
  const DeviceMemory block = NewDeviceMemory(1);
  CHECK(addresses.Map(0, Gpu()) == CUDA_ERROR_OUT_OF_MEMORY);
  CHECK(Cu().free_addresses(addresses.Address(0), 4 * total) == CUDA_ERROR_INVALID_VALUE);
}

}  // namespace runtime_test
