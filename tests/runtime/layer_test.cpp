// Interceptors, limits and the count of resources, on every back end.
#include <catch2/generators/catch_generators.hpp>
#include <cstdint>
#include <string>
#include <vector>

#include "stress/runtime/interceptor.hpp"
#include "tests/runtime/context_fixtures.hpp"

namespace runtime_test {
namespace {

using Scope = harness::ScopedInterceptor::Scope;
using Log = std::vector<std::string>;

// Logs calls, keeps the last, and fails them with `verdict`.
class Recorder final : public harness::Interceptor {
 public:
  Recorder(Log& log, std::string name, cudaError_t verdict = cudaSuccess)
      : log_(log), name_(std::move(name)), verdict_(verdict) {}

  cudaError_t Before(const harness::Call& call) override {
    int device = 0;
    inside = harness::InsideRuntime() && cudaGetDevice(&device) == cudaSuccess;
    log_.push_back(name_ + " before " + std::string(call.name));
    before = call;
    return verdict_;
  }

  void After(const harness::Call& call, cudaError_t result) override {
    log_.push_back(name_ + " after " + cudaGetErrorName(result));
    after = call;
  }

  harness::Call before;
  harness::Call after;
  bool inside = false;

 private:
  Log& log_;
  std::string name_;
  cudaError_t verdict_;
};

cudaError_t CountDevices() {
  int count = 0;
  return cudaGetDeviceCount(&count);
}

}  // namespace

TEST_CASE("An interceptor sees a call's arguments and results, and not the harness's work", "[runtime][layer]") {
  const test::Stream stream;
  Log log;
  Recorder recorder(log, "it");
  const harness::ScopedInterceptor scope(recorder);

  const DeviceMemory memory = NewDeviceMemory(300);
  CHECK(recorder.before.pointer == nullptr);
  CHECK(recorder.before.bytes == 300);
  CHECK(recorder.after.pointer == static_cast<void*>(memory));
  CHECK(recorder.inside);
  CHECK_FALSE(harness::InsideRuntime());
  harness::Gate(stream).Open();
  REQUIRE_CUDA(harness::Stamp(stream, memory, 300, 1));
  CHECK(log == Log{"it before cudaMalloc", "it after cudaSuccess"});

  const Event event = NewEvent();
  CHECK(recorder.after.event == static_cast<cudaEvent_t>(event));
  REQUIRE_CUDA(cudaEventRecord(event, stream));
  CHECK(recorder.before.event == static_cast<cudaEvent_t>(event));
  CHECK(recorder.before.stream == static_cast<cudaStream_t>(stream));
}

TEST_CASE("Interceptors nest, and a thread's own comes before the process's", "[runtime][layer]") {
  Log log;
  Recorder process(log, "process");
  Recorder outer(log, "outer");
  Recorder inner(log, "inner", cudaErrorUnknown);
  {
    const harness::ScopedInterceptor process_scope(process, Scope::kAllThreads);
    const harness::ScopedInterceptor outer_scope(outer);
    {
      const harness::ScopedInterceptor inner_scope(inner);
      CHECK(CountDevices() == cudaErrorUnknown);
      CHECK(OnAnotherThread(CountDevices) == cudaSuccess);
    }
    CHECK(CountDevices() == cudaSuccess);
  }
  CHECK(CountDevices() == cudaSuccess);
  CHECK(log == Log{"inner before cudaGetDeviceCount", "inner after cudaErrorUnknown",
                   "process before cudaGetDeviceCount", "process after cudaSuccess", "outer before cudaGetDeviceCount",
                   "process before cudaGetDeviceCount", "process after cudaSuccess", "outer after cudaSuccess"});
}

TEST_CASE("While the layer is bypassed, it sees no call", "[runtime][layer]") {
  if (harness::CurrentRuntime().kind != harness::RuntimeKind::kCuda) {
    CHECK_THROWS_AS(harness::ScopedBypass(), harness::EnvironmentError);
    return;
  }
  Log log;
  Recorder failing(log, "it", cudaErrorUnknown);
  const harness::ScopedInterceptor scope(failing);
  {
    const harness::ScopedBypass bypass;
    CHECK(CountDevices() == cudaSuccess);
  }
  CHECK(CountDevices() == cudaErrorUnknown);
  CHECK(cudaGetLastError() == cudaErrorUnknown);
}

TEST_CASE("An injected failure is not made, and fills the last-error slot as a real one does", "[runtime][layer]") {
  Log log;
  Recorder failing(log, "it", cudaErrorUnknown);
  void* pointer = nullptr;
  REQUIRE(cudaMalloc(&pointer, std::size_t{1} << 50U) == cudaErrorMemoryAllocation);
  pointer = nullptr;
  {
    const harness::ScopedInterceptor scope(failing);
    CHECK(cudaMalloc(&pointer, 256) == cudaErrorUnknown);
    CHECK(pointer == nullptr);
    CHECK(cudaGetLastError() == cudaErrorUnknown);
    CHECK(cudaGetLastError() == cudaSuccess);
    CHECK(cudaPeekAtLastError() == cudaSuccess);
    CHECK(CountDevices() == cudaErrorUnknown);
  }
  CHECK(CountDevices() == cudaSuccess);
  CHECK(cudaPeekAtLastError() == cudaErrorUnknown);
  CHECK(cudaMalloc(&pointer, std::size_t{1} << 50U) == cudaErrorMemoryAllocation);
  CHECK(cudaGetLastError() == cudaErrorMemoryAllocation);
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("A driver call is shown and failed too, but leaves no last error", "[runtime][layer]") {
  const test::Stream stream;
  const DeviceMemory memory = NewDeviceMemory(256);
  const DriverFunctions& driver = Cu();
  Log log;
  Recorder failing(log, "it", cudaErrorUnknown);
  unsigned long long id = 0;
  {
    const harness::ScopedInterceptor scope(failing);
    CHECK(driver.stream_id(stream, &id) == CUDA_ERROR_UNKNOWN);
    CHECK(failing.before.stream == static_cast<cudaStream_t>(stream));
    CHECK(AskBufferId(memory) == CUDA_ERROR_UNKNOWN);
    CHECK(failing.before.pointer == static_cast<void*>(memory));
    const ScopedContext unseen(CurrentContext());
  }
  CHECK(id == 0);
  CHECK(log == Log{"it before cuStreamGetId", "it after cudaErrorUnknown", "it before cuPointerGetAttribute",
                   "it after cudaErrorUnknown"});
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("No driver function is given out that would escape the layer or has another signature", "[runtime][layer]") {
  CHECK(Cu().Find("cuMemAlloc", 12000, /*required=*/false).function == nullptr);
  CHECK(Cu().Find("cuCtxPushCurrent", 2000, /*required=*/false).function == nullptr);
  CHECK(Cu().Find("cuCtxGetDevice", 13000, /*required=*/false).function == nullptr);
  void* function = nullptr;
  CHECK(Cu().get_proc_address("cuStreamGetId", &function, 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM,
                              nullptr) == CUDA_ERROR_NOT_SUPPORTED);
  CHECK(FindThroughRuntime("cuMemAlloc", &function) == cudaErrorNotSupported);
}

TEST_CASE("A context that cannot be had is refused", "[runtime][layer]") {
  const ContextKind kind = GENERATE(ContextKind::kCreated, ContextKind::kGreen);
  const int device = harness::SupportsContexts(kind) ? harness::CurrentRuntime().devices : 0;
  CHECK_THROWS_AS(OwnedContext(kind, device), std::runtime_error);
}

TEST_CASE("Resources are forgotten with the context that they end with", "[runtime][layer]") {
  const ContextKind kind = GENERATE(ContextKind::kCreated, ContextKind::kGreen);
  CAPTURE(kind);
  SkipUnlessSupported(kind);
  using Counts = std::vector<std::size_t>;
  REQUIRE_CUDA(cudaDeviceReset());
  const harness::Resources start = harness::OutstandingResources();
  const auto gained = [&] {
    const harness::Resources now = harness::OutstandingResources();
    return Counts{now.device_blocks - start.device_blocks, now.pinned_blocks - start.pinned_blocks,
                  now.events - start.events, now.streams - start.streams};
  };
  const auto leak_one_of_each = [] {
    NewDeviceMemory(256).Release();
    NewPinned<char>().Release();
    NewEvent().Release();
    test::Stream().Release();
  };
  leak_one_of_each();
  OwnedContext context(kind);
  MadeIn(context, leak_one_of_each);
  CHECK(gained() == Counts{2, 2, 2, 2});
  if (kind == ContextKind::kGreen) {
    context.Destroy();
    CHECK(gained() == Counts{2, 2, 1, 1});
    REQUIRE_CUDA(cudaDeviceReset());
  } else {
    REQUIRE_CUDA(cudaDeviceReset());
    CHECK(gained() == Counts{1, 1, 1, 1});
    context.Destroy();
  }
  CHECK(gained() == Counts{0, 0, 0, 0});
}

TEST_CASE("A device's contexts share its limit", "[runtime][layer]") {
  SkipUnlessSupported(ContextKind::kCreated);
  REQUIRE_CUDA(cudaDeviceReset());
  OwnedContext context(ContextKind::kCreated);
  harness::LimitMemory(1000, SIZE_MAX);
  MadeIn(context, [] { NewDeviceMemory(600).Release(); });
  DeviceMemory memory;
  CHECK(cudaMalloc(memory.Out(), 600) == cudaErrorMemoryAllocation);
  context.Destroy();
  CHECK(cudaMalloc(memory.Out(), 600) == cudaSuccess);
}

TEST_CASE("Resources are counted until they are given back, by any thread", "[runtime][layer]") {
  const harness::Resources start = harness::OutstandingResources();
  const auto gained = [&] {
    const harness::Resources now = harness::OutstandingResources();
    return std::vector{now.device_blocks - start.device_blocks,
                       now.device_bytes - start.device_bytes,
                       now.pinned_blocks - start.pinned_blocks,
                       now.pinned_bytes - start.pinned_bytes,
                       now.events - start.events,
                       now.streams - start.streams};
  };
  {
    const DeviceMemory memory = NewDeviceMemory(300);
    const auto pinned = NewPinned<char>(50);
    const test::Stream stream;
    Event event = NewEvent();
    const harness::Gate gate(stream);
    CHECK(gained() == std::vector<std::size_t>{1, 300, 1, 50, 1, 1});
    REQUIRE_CUDA(OnAnotherThread([&] { return cudaEventDestroy(event.Release()); }));
  }
  CHECK(gained() == std::vector<std::size_t>(6, 0));
}

TEST_CASE("A limit makes memory run out as the driver would", "[runtime][layer]") {
  const harness::Resources start = harness::OutstandingResources();
  if (start.device_bytes != 0 || start.pinned_bytes != 0) REQUIRE_CUDA(cudaDeviceReset());
  const std::size_t pinned_elsewhere = harness::OutstandingResources().pinned_bytes;
  harness::LimitMemory(1000, pinned_elsewhere + 100);
  DeviceMemory memory = NewDeviceMemory(600);
  const auto pinned = NewPinned<char>(100);

  void* pointer = nullptr;
  CHECK(cudaMalloc(&pointer, 401) == cudaErrorMemoryAllocation);
  CHECK(cudaGetLastError() == cudaErrorMemoryAllocation);
  CHECK(cudaMalloc(&pointer, SIZE_MAX) == cudaErrorMemoryAllocation);
  CHECK(cudaMallocHost(&pointer, 1) == cudaErrorMemoryAllocation);
  std::size_t free = 0;
  std::size_t total = 0;
  REQUIRE_CUDA(cudaMemGetInfo(&free, &total));
  CHECK(free == 400);
  CHECK(total == 1000);

  REQUIRE_CUDA(cudaFree(memory.Release()));
  const DeviceMemory all = NewDeviceMemory(1000);
  harness::LimitMemory(SIZE_MAX, SIZE_MAX);
  NewDeviceMemory(1000);
}

TEST_CASE("A runtime that cannot be had is refused, and the current one stays", "[runtime][layer]") {
  const std::string description = harness::CurrentRuntime().description;
  CHECK_THROWS_AS(harness::StartRuntime({harness::RuntimeKind::kSimulated, -1}), harness::EnvironmentError);
  CHECK_THROWS_AS(harness::StartRuntime({harness::RuntimeKind::kAuto, 100'000}), harness::EnvironmentError);
  if (!test::IsSimulated()) CHECK_THROWS_AS(harness::StartRuntime({}), harness::EnvironmentError);
  CHECK(harness::CurrentRuntime().description == description);
  CHECK(CountDevices() == cudaSuccess);
}

}  // namespace runtime_test
