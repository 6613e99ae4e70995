// What drivers of each version give when they are asked for a function.
#include <catch2/generators/catch_generators.hpp>

#include "tests/runtime/fixtures.hpp"

namespace runtime_test {

TEST_CASE("From CUDA 13 a driver refuses a version that is newer than itself", "[runtime][driver]") {
  const int own = Cu().Version();
  void* function = nullptr;
  CHECK(Cu().get_proc_address("cuCtxGetCurrent", &function, own, 0, nullptr) == CUDA_SUCCESS);
  CHECK(Cu().get_proc_address("cuCtxGetCurrent", &function, own + 10, 0, nullptr) ==
        (own >= harness::kFirstToRefuseNewerVersions ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS));
}

TEST_CASE("The layer as an older driver gives an older signature, and says nothing", "[runtime][layer]") {
  static_cast<void>(Cu());
  const int version = GENERATE(harness::kOldestDriver, 12020);
  harness::LimitDriverVersion(version);
  CHECK(Cu().Version() <= version);
  CHECK(Cu().Find("cuStreamGetCaptureInfo", 12030).function == reinterpret_cast<void*>(Cu().capture_nodes));
  CHECK(Cu().Find("cuGraphNodeGetDependencies", 12030).function == reinterpret_cast<void*>(Cu().node_dependencies));
  void* function = &function;
  CHECK(Cu().get_proc_address("cuStreamGetGreenCtx", &function, 12040, 0, nullptr) == CUDA_SUCCESS);
  CHECK(function == nullptr);
  int node = 0;
  CHECK((Cu().device_attribute(&node, harness::kHostNumaIdAttribute, 0) == CUDA_SUCCESS) ==
        (Cu().Version() >= harness::kFirstWithHostPages));
}

TEST_CASE("The runtime passes over a GPU that another process has taken", "[runtime][simulator]") {
  test::SkipUnlessSimulated();
  harness::SimulateTakenDevice(0);
  CHECK(OnAnotherThread([] {
    const test::Stream stream;
    int device = 0;
    return cudaGetDevice(&device) == cudaSuccess && device == 1 && cudaSetDevice(0) == cudaErrorDevicesUnavailable;
  }));
}

}  // namespace runtime_test
