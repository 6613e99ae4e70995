// Each fault must show in CUB as released, and be gone once it is patched.
#include <set>
#include <string>

#include "stress/runtime/work.hpp"
#include "tests/patches/machine.hpp"

namespace patch_tests {
namespace {

using Faults = std::set<std::string>;

struct FreeCase {
  int block_device;  // Device 0 is current.
  int device_argument;
  std::size_t bytes;
};

struct FreeTrace {
  cudaError_t result = cudaSuccess;
  std::string failed_call;  // Empty if DeviceFree ended before the call that was to fail.
  bool failed_to_switch_back = false;
  bool recorded = false;
  bool freed_under_lock = false;
};

constexpr cudaError_t kInjected = cudaErrorLaunchFailure;

FreeTrace FreeWithFailure(Cub& cub, void* block, int device, int failing_call) {
  FreeTrace trace;
  int calls = 0;
  bool switched = false;
  const BeforeEachCall hook([&](const harness::Call& call) {
    if (call.name == "cudaGetLastError") return cudaSuccess;
    if (call.name == "cudaFree" && cub.IsLocked()) trace.freed_under_lock = true;
    if (calls++ == failing_call) {
      trace.failed_call = call.name;
      trace.failed_to_switch_back = switched && call.name == "cudaSetDevice";
      return kInjected;
    }
    if (call.name == "cudaSetDevice") switched = true;
    if (call.name == "cudaEventRecord") trace.recorded = true;
    return cudaSuccess;
  });
  trace.result = cub.Free(block, device);
  return trace;
}

void AddFaults(Cub& cub, const FreeCase& test, const FreeTrace& trace, Faults& faults) {
  const auto expect = [&](bool holds, const std::string& fault) {
    if (!holds) faults.insert(fault + " after " + trace.failed_call);
  };
  int current = -1;
  REQUIRE(cudaGetDevice(&current) == cudaSuccess);
  const std::size_t known_blocks = cub.CachedBlocks() + cub.LiveBlocks();
  const harness::Resources held = harness::OutstandingResources();

  expect(trace.result == (trace.failed_call.empty() ? cudaSuccess : kInjected), "wrong result");
  expect(!cub.IsLocked(), "still locked");
  expect(!trace.freed_under_lock, "cudaFree under the lock");
  expect(current == 0 || trace.failed_to_switch_back, "device not restored");
  expect(cub.CachedBlocks() == 0 || trace.recorded, "unguarded block cached");
  expect(cub.CountedBytes(test.block_device) == known_blocks * test.bytes, "wrong counters");
  expect(held.device_blocks == known_blocks || trace.failed_call == "cudaFree", "block leaked");
  expect(held.events == known_blocks || trace.failed_call == "cudaEventDestroy", "event leaked");
}

/// Fails the first CUDA call of DeviceFree, then the second, and so on, and at last none.
void FailEachCall(const FreeCase& test, Faults& faults, std::set<std::string>& failed_calls) {
  for (int failing_call = 0;; ++failing_call) {
    const Machine machine;
    Cub cub;
    REQUIRE(cudaSetDevice(test.block_device) == cudaSuccess);
    void* block = Allocate(cub, NewStream(), test.bytes);
    REQUIRE(cudaSetDevice(0) == cudaSuccess);

    const FreeTrace trace = FreeWithFailure(cub, block, test.device_argument, failing_call);
    AddFaults(cub, test, trace, faults);
    if (trace.failed_call.empty()) return;
    failed_calls.insert(trace.failed_call);
  }
}

TEST_CASE_METHOD(Machine, "Another stream takes a busy block during DeviceFree, unless patched") {
  Cub cub;
  cudaStream_t busy = NewStream();
  cudaStream_t idle = NewStream();
  void* block = Allocate(cub, busy);
  harness::Gate gate(busy);

  // A second thread allocates just before the record if the mutex lets it, and otherwise just after.
  void* taken = nullptr;
  int records = 0;
  {
    const BeforeEachCall hook([&](const harness::Call& call) {
      if (call.name != "cudaEventRecord") return cudaSuccess;
      ++records;
      if (!cub.IsLocked()) taken = OnAnotherThread([&] { return Allocate(cub, idle); });
      return cudaSuccess;
    });
    REQUIRE(cub.Free(block) == cudaSuccess);
  }
  REQUIRE(records == 1);
  if (taken == nullptr) taken = Allocate(cub, idle);

  CHECK((taken != block) == HasRacePatch());
}

TEST_CASE_METHOD(Machine, "A block is reused at once by its own stream, and by another when its work has ended") {
  Cub cub;
  cudaStream_t stream = NewStream();
  void* block = Allocate(cub, stream);
  harness::Gate gate(stream);
  REQUIRE(cub.Free(block) == cudaSuccess);
  CHECK(Allocate(cub, stream) == block);

  REQUIRE(cub.Free(block) == cudaSuccess);
  gate.Open();
  REQUIRE(cudaStreamSynchronize(stream) == cudaSuccess);
  CHECK(Allocate(cub, NewStream()) == block);
}

TEST_CASE("Each error return of DeviceFree leaves things in order, if patched") {
  Faults faults;
  std::set<std::string> failed_calls;
  for (const std::size_t bytes : {kCachedSize, kUncachedSize}) {
    FailEachCall({0, Cub::kCurrentDevice, bytes}, faults, failed_calls);
    FailEachCall({1, 1, bytes}, faults, failed_calls);
  }

  CHECK(failed_calls ==
        std::set<std::string>{"cudaGetDevice", "cudaSetDevice", "cudaEventRecord", "cudaFree", "cudaEventDestroy"});
  CAPTURE(faults);
  if (HasRacePatch()) {
    CHECK(faults.empty());
  } else {
    CHECK(faults.count("unguarded block cached after cudaEventRecord") == 1);
    CHECK(faults.count("device not restored after cudaEventRecord") == 1);
    CHECK(faults.count("device not restored after cudaFree") == 1);
    CHECK(faults.count("block leaked after cudaSetDevice") == 1);
  }
}

}  // namespace
}  // namespace patch_tests
