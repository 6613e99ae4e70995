#pragma once

#include <climits>

#include "caching_allocator/detail/gpu/driver_api.hpp"
#include "stress/runtime/driver_types.hpp"
#include "tests/support/runtime.hpp"

namespace allocator_test {

/// Until its end, the allocators have the functions that a driver of this version gives them.
class OlderDriver {
 public:
  explicit OlderDriver(int version) { REQUIRE_CUDA(Become(version)); }
  OlderDriver(const OlderDriver&) = delete;
  OlderDriver& operator=(const OlderDriver&) = delete;
  ~OlderDriver() { static_cast<void>(Become(INT_MAX)); }

 private:
  static cudaError_t Become(int version) {
    harness::LimitDriverVersion(version);
    return caching_allocator::detail::LoadDriverApi();  // Otherwise a process looks them up only once.
  }
};

}  // namespace allocator_test
