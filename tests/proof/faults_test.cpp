// Runs each case once to list what it asks of CUDA and of the host, and then once more for each item, failing that one.
#include "tests/proof/fault_cases.hpp"

#include <algorithm>
#include <catch2/catch_get_random_seed.hpp>
#include <chrono>
#include <iostream>
#include <random>
#include <utility>

#include "tests/proof/effort.hpp"
#include "tests/proof/scripts.hpp"
#include "tests/support/runtime.hpp"

namespace proof {
namespace {

constexpr std::string_view kHostAllocation = "operator new";

struct Fault {
  std::size_t position = SIZE_MAX;  // Among the operation's CUDA calls and host allocations.
  std::string_view request;
  cudaError_t error = cudaErrorUnknown;
  bool lasting = false;  // Later requests of its kind, CUDA's or the host's, fail too.

  [[nodiscard]] std::string Describe() const {
    const std::string how = request == kHostAllocation ? "throws" : std::string("gives ") + cudaGetErrorName(error);
    return "request " + std::to_string(position) + ", " + std::string(request) + ", " + how +
           (lasting ? ", as do all after it" : "");
  }
};

class FaultInjector final : public Probe {
 public:
  explicit FaultInjector(const Fault& fault) : fault_(fault) {}

  cudaError_t Before(const harness::Call& call) override {
    const bool infallible = call.name == "cudaGetLastError" || call.name == "cudaPeekAtLastError";
    return !infallible && Strikes(call.name) ? fault_.error : cudaSuccess;
  }
  bool RefusesHostMemory() override { return Strikes(kHostAllocation); }
  void SetDuringCapture(bool during_capture) { during_capture_ = during_capture; }

  [[nodiscard]] const std::vector<std::string_view>& Requests() const { return requests_; }

 private:
  bool Strikes(std::string_view request) {
    const std::size_t position = requests_.size();
    requests_.push_back(request);
    if (position <= fault_.position) return position == fault_.position;
    const bool same_kind = (request == kHostAllocation) == (fault_.request == kHostAllocation);
    return fault_.lasting && same_kind && !IsIndispensable(request);
  }

  // No code could undo its own steps, or spare a graph, if these never worked again.
  [[nodiscard]] bool IsIndispensable(std::string_view request) const {
    return request == "cuCtxPopCurrent" || request == "cuDevicePrimaryCtxRelease" ||
           request == "cuThreadExchangeStreamCaptureMode" || request == "cudaUserObjectRelease" ||
           request == "cudaStreamDestroy" || request == "cuMemRelease" || request == "cuMemAddressFree" ||
           (request == "cuMemUnmap" && IsUndoingAMapping()) || (request == "cuStreamIsCapturing" && during_capture_);
  }

  // Any other unmapping follows a change of capture mode.
  [[nodiscard]] bool IsUndoingAMapping() const {
    const auto before =
        std::find_if(requests_.rbegin(), requests_.rend(), [](auto name) { return name != "cuMemUnmap"; });
    return before != requests_.rend() && IsVirtualMemoryCall({*before});
  }

  const Fault fault_;
  bool during_capture_ = false;
  std::vector<std::string_view> requests_;
};

Problems RunCase(const FaultCase& one, const Variant& variant, FaultInjector& injector) {
  Options options = FixtureOptions();
  if (one.configure != nullptr) one.configure(options);
  Fixture fixture(variant, options);
  one.prepare(fixture);
  injector.SetDuringCapture(fixture.IsCapturing());
  fixture.SetMeddler(&injector);
  one.operate(fixture);
  return fixture.Conclude();
}

std::vector<Fault> FaultsFor(const FaultCase& one, const Variant& variant,
                             const std::vector<std::string_view>& requests) {
  std::vector<Fault> faults;
  for (std::size_t position = 0; position < requests.size(); ++position) {
    const std::string_view request = requests[position];
    faults.push_back({position, request});
    if (ObtainsMemory({request})) faults.push_back({position, request, cudaErrorMemoryAllocation});
    // What an old driver says. The heap goes on with segments, beside any pages that it has.
    if (request == "cuMemCreate") faults.push_back({position, request, cudaErrorNotSupported});
    // A destructor has no later chance to release what it could not, and a heap's books need host memory to the end.
    const bool can_last =
        one.kind != FaultCase::Kind::kDestroysAllocator || (request == kHostAllocation && !variant.IsHeap());
    if (can_last) faults.push_back({position, request, cudaErrorUnknown, true});
  }
  return faults;
}

// How many faults were tried, of how many.
struct Tally {
  std::size_t tried = 0;
  std::size_t all = 0;
};

// On a GPU and under a sanitizer, the faults of a case are a sample that changes with Catch2's seed.
class Ration {
 public:
  explicit Ration(std::size_t cases) : time_per_case_(kGpuTime / cases) {}

  void StartCase(std::vector<Fault>& faults) {
    deadline_ += time_per_case_;
    if (timed_ || Effort() == 0) std::shuffle(faults.begin(), faults.end(), random_);
  }

  [[nodiscard]] bool Allows(const Fault& fault, std::size_t index, const Variant& variant) const {
    constexpr std::size_t kSample = 2;
    if (timed_) return index == 0 || std::chrono::steady_clock::now() < deadline_;
    // The sanitizer is what finds host memory that an exception has leaked. The heap allocates much more of it.
    const bool may_leak = fault.request == kHostAllocation && !fault.lasting && (!variant.IsHeap() || index % 3 == 0);
    return Effort() > 0 || index < kSample || may_leak;
  }

 private:
  static constexpr std::chrono::microseconds kGpuTime = std::chrono::seconds(18);

  const bool timed_ = !test::IsSimulated() && Effort() < 2;
  const std::chrono::microseconds time_per_case_;
  std::chrono::steady_clock::time_point deadline_ = std::chrono::steady_clock::now();
  std::mt19937 random_{Catch::getSeed()};
};

void Report(const Problems& problems) {
  for (const std::string& problem : problems) FAIL_CHECK(problem);
}

std::vector<std::string_view> RunWithoutFaults(const FaultCase& one, const Variant& variant) {
  FaultInjector idle({});
  Report(RunCase(one, variant, idle));
  return idle.Requests();
}

// Keeps a block of each kind on each device, or a GPU would map and unmap its pages in every run.
class Ballast {
 public:
  Ballast() {
    for (int device = 0; !test::IsSimulated() && device < std::min(harness::CurrentRuntime().devices, 2); ++device) {
      Must(cudaSetDevice(device));
      Must(cudaMalloc(&device_blocks_.emplace_back(), kSmall));
      Must(cudaHostAlloc(&pinned_blocks_.emplace_back(), kSmall, cudaHostAllocPortable));
    }
    Must(cudaSetDevice(0));
  }
  ~Ballast() {
    for (void* const block : device_blocks_) static_cast<void>(cudaFree(block));
    for (void* const block : pinned_blocks_) static_cast<void>(cudaFreeHost(block));
  }
  Ballast(const Ballast&) = delete;
  Ballast& operator=(const Ballast&) = delete;

 private:
  std::vector<void*> device_blocks_;
  std::vector<void*> pinned_blocks_;
};

using Trial = std::pair<FaultCase, Variant>;

// Catch2's seed sets the turns that pick the heap's variants.
std::vector<Trial> Trials(std::vector<Variant> (*heap_variants)(Suits, std::size_t turn)) {
  std::vector<Trial> trials;
  std::size_t turn = Catch::getSeed();
  for (const FaultCase& one : FaultCases()) {
    // Thousands of resets would take a GPU many minutes, and a graph's first launch may wait for the gates there.
    const bool is_slow = one.kind == FaultCase::Kind::kResetsDevice || one.kind == FaultCase::Kind::kEndsGraph;
    if (is_slow && !test::IsSimulated()) continue;
    for (const Variant& variant : BinVariants(one.suits)) trials.emplace_back(one, variant);
    for (const Variant& variant : heap_variants(one.suits, turn++)) trials.emplace_back(one, variant);
  }
  return trials;
}

template <typename Visit>
void ForEach(const std::vector<Trial>& trials, Visit visit) {
  const Ballast ballast;
  // A process's first use also looks the driver up, and a thread's may set up state of its own.
  const FaultCase first_use{"", Nothing, [](Fixture& f) { f.LeavePending(cudaStreamPerThread); }};
  for (const Variant& variant : {kVariants.front(), HeapVariants().front()}) RunWithoutFaults(first_use, variant);
  for (const auto& [one, variant] : trials) {
    INFO(one.name << " (" << variant.Name() << ")");
    visit(one, variant);
  }
}

TEST_CASE("Every operation keeps the invariants in every state", "[states]") {
  std::size_t requests = 0;
  const auto heap_variants = [](Suits suits, std::size_t turn) {
    const bool has_time = Effort() > (test::IsSimulated() ? 0 : 1);
    return has_time ? HeapVariants(suits) : std::vector{OneHeapVariant(suits, turn)};
  };
  ForEach(Trials(heap_variants),
          [&](const FaultCase& one, const Variant& variant) { requests += RunWithoutFaults(one, variant).size(); });
  CHECK(requests > 0);
}

TEST_CASE("Every operation keeps the invariants when any CUDA call or host allocation fails", "[faults]") {
  const std::vector<Trial> trials = Trials(SampleOfHeapVariants);
  Ration ration(trials.size());
  Tally cuda;
  Tally host;
  ForEach(trials, [&](const FaultCase& one, const Variant& variant) {
    std::vector<Fault> faults = FaultsFor(one, variant, RunWithoutFaults(one, variant));
    ration.StartCase(faults);
    for (std::size_t index = 0; index < faults.size(); ++index) {
      const Fault& fault = faults[index];
      Tally& tally = fault.request == kHostAllocation ? host : cuda;
      ++tally.all;
      if (!ration.Allows(fault, index, variant)) continue;
      INFO(fault.Describe());
      FaultInjector injector(fault);
      Report(RunCase(one, variant, injector));
      // On a GPU a query may come out otherwise than in the first run, and the operation end sooner.
      const bool struck = fault.position < injector.Requests().size();
      if (test::IsSimulated()) REQUIRE((struck && injector.Requests()[fault.position] == fault.request));
      tally.tried += struck ? 1 : 0;
    }
  });
  std::cout << "Injected " << cuda.tried << " of " << cuda.all << " CUDA faults and " << host.tried << " of "
            << host.all << " host allocation faults\n";
  CHECK(cuda.tried > 0);
  CHECK(host.tried > 0);
}

}  // namespace
}  // namespace proof
