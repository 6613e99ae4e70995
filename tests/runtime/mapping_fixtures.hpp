// Reservations and pages, for the tests of the virtual memory calls.
#pragma once

#include <algorithm>
#include <catch2/generators/catch_generators.hpp>
#include <cstdint>
#include <map>
#include <vector>

#include "stress/runtime/mapping.hpp"
#include "tests/runtime/context_fixtures.hpp"

namespace runtime_test {

inline constexpr std::size_t kPage = std::size_t{2} << 20U;
using Locations = std::vector<CUmemLocation>;

inline CUmemLocation Gpu(int device = 0) { return {CU_MEM_LOCATION_TYPE_DEVICE, device}; }

inline int DeviceAttribute(CUdevice_attribute attribute, int device = 0) {
  int value = -2;
  REQUIRE(Cu().device_attribute(&value, attribute, device) == CUDA_SUCCESS);
  return value;
}

inline CUmemLocation HostNear(int device = 0) {
  return {harness::kHostNumaLocation, std::max(DeviceAttribute(harness::kHostNumaIdAttribute, device), 0)};
}

inline CUmemAllocationProp PageOn(const CUmemLocation& location) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = location;
  return properties;
}

/// A reservation and the pages in it, numbered in units of kPage. Its methods assert nothing.
class Addresses {
 public:
  explicit Addresses(std::size_t pages = 4) : bytes_(pages * kPage) {
    REQUIRE(cu_.reserve(&start_, bytes_, 0, 0, 0) == CUDA_SUCCESS);
  }
  ~Addresses() {
    for (const auto& [first, count] : mapped_) cu_.unmap(Address(first), count * kPage);
    cu_.free_addresses(start_, bytes_);
  }
  Addresses(const Addresses&) = delete;
  Addresses& operator=(const Addresses&) = delete;

  [[nodiscard]] CUdeviceptr Address(std::size_t page) const { return start_ + page * kPage; }
  [[nodiscard]] std::uint64_t* At(std::size_t page) const { return reinterpret_cast<std::uint64_t*>(Address(page)); }

  /// One page, which only its mapping keeps.
  CUresult Map(std::size_t first, const CUmemLocation& location, std::size_t count = 1) {
    const CUmemAllocationProp properties = PageOn(location);
    CUmemGenericAllocationHandle handle = 0;
    CUresult result = cu_.create_page(&handle, count * kPage, &properties, 0);
    if (result != CUDA_SUCCESS) return result;
    result = cu_.map(Address(first), count * kPage, 0, handle, 0);
    if (result == CUDA_SUCCESS) mapped_[first] = count;
    const CUresult released = cu_.release_page(handle);
    return result != CUDA_SUCCESS ? result : released;
  }

  [[nodiscard]] CUresult Grant(std::size_t first, std::size_t count, const Locations& locations) const {
    std::vector<CUmemAccessDesc> grants;
    for (const CUmemLocation& location : locations) grants.push_back({location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE});
    return cu_.set_access(Address(first), count * kPage, grants.data(), grants.size());
  }

  /// Separate pages that the first device, and their own location, can use.
  CUresult Fill(std::size_t first, std::size_t count, const CUmemLocation& location) {
    for (std::size_t page = first; page < first + count; ++page) {
      if (const CUresult result = Map(page, location); result != CUDA_SUCCESS) return result;
    }
    const bool is_first_device = !harness::IsOnHost(location) && location.id == 0;
    return Grant(first, count, is_first_device ? Locations{location} : Locations{location, Gpu()});
  }

  CUresult Unmap(std::size_t first, std::size_t count = 1) {
    const CUresult result = cu_.unmap(Address(first), count * kPage);
    if (result == CUDA_SUCCESS) mapped_.erase(mapped_.lower_bound(first), mapped_.lower_bound(first + count));
    return result;
  }

 private:
  const DriverFunctions& cu_ = Cu();
  CUdeviceptr start_ = 0;
  std::size_t bytes_;
  std::map<std::size_t, std::size_t> mapped_;
};

inline CUmemLocation EitherKind() { return GENERATE(false, true) ? HostNear() : Gpu(); }

inline std::uint64_t WordAt(const std::uint64_t* address) {
  std::uint64_t word = 0;
  REQUIRE_CUDA(cudaMemcpy(&word, address, sizeof word, cudaMemcpyDefault));
  return word;
}

inline void StampAndWait(std::uint64_t* address, std::uint64_t stamp, int device = 0) {
  const test::Stream stream(device);
  REQUIRE_CUDA(harness::Stamp(stream, address, sizeof stamp, stamp));
  stream.Synchronize();
}

}  // namespace runtime_test
