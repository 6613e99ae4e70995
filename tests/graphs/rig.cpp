#include "rig.hpp"

#include <atomic>
#include <memory>
#include <optional>
#include <utility>

namespace graph_test {
namespace {

// CUDA reports a graph's end late. An end that it should not report would go unseen if we looked at once, so we end
// a graph of our own and wait for that report. CUDA promises no order, so this only makes the checks sharper.
void LetCudaReport() {
  using Flag = std::shared_ptr<std::atomic<bool>>;
  const Flag reported = std::make_shared<std::atomic<bool>>(false);
  const auto report = [](void* flag) { (*std::unique_ptr<Flag>(static_cast<Flag*>(flag)))->store(true); };
  cudaUserObject_t object = nullptr;
  REQUIRE_CUDA(cudaUserObjectCreate(&object, new Flag(reported), report, 1, cudaUserObjectNoDestructorSync));
  REQUIRE_CUDA(cudaGraphRetainUserObject(NewGraph().get(), object, 1, cudaGraphUserObjectMove));
  Eventually([&reported] { return reported->load(); }, std::chrono::seconds(1));
}

std::size_t SmallThenLarge() { return GENERATE(std::size_t{1} << 10U, std::size_t{1} << 18U); }

}  // namespace

bool Overlap(Words one, Words other) {
  return one.data < other.data + other.count && other.data < one.data + one.count;
}

caching_allocator::Options BinsThenHeap() {
  NeedDriver();
  caching_allocator::Options options = caching_allocator::HeapOptions();
  options.heap = GENERATE(false, true);
  options.bin_growth = 2;
  options.min_bin = 9;
  options.max_bin = 30;
  return options;
}

Gate::Gate(cudaStream_t stream) {
  void* flag = nullptr;
  REQUIRE_CUDA(cudaHostAlloc(&flag, sizeof(unsigned), cudaHostAllocMapped));
  flag_.reset(static_cast<unsigned*>(flag));
  *flag_ = 0;
  REQUIRE_CUDA(WaitFor(stream, flag_.get()));
  REQUIRE_CUDA(cudaEventRecord(passed_.get(), stream));
}

Gate::~Gate() { Open(); }

bool Gate::IsShut() const { return cudaEventQuery(passed_.get()) == cudaErrorNotReady; }

void Gate::Open() {
  *static_cast<volatile unsigned*>(flag_.get()) = 1;
  cudaEventSynchronize(passed_.get());
}

Rig::Rig()
    : words_(SmallThenLarge()),
      description_(Catch::MessageBuilder("INFO", CATCH_INTERNAL_LINEINFO, Catch::ResultWas::Info)
                   << (options_.heap ? "the heap" : "bins") << ", blocks of " << words_ << " words") {}

Rig::~Rig() {
  for (const Words block : outsiders_) allocator_.DeviceFree(block.data);
}

Words Rig::Allocate(cudaStream_t stream) {
  void* block = nullptr;
  REQUIRE_CUDA(allocator_.DeviceAllocate(&block, words_ * sizeof(unsigned), stream));
  return {static_cast<unsigned*>(block), words_};
}

void Rig::Free(Words block) { REQUIRE_CUDA(allocator_.DeviceFree(block.data)); }

Words Rig::Step(cudaStream_t stream, unsigned value) {
  const Words temporary = Allocate(stream);
  REQUIRE_CUDA(Fill(stream, temporary, value));
  REQUIRE_CUDA(AddTo(stream, Sum(), temporary));
  Free(temporary);
  return temporary;
}

void Rig::CheckResult(unsigned expected) {
  CHECK(ReadAfter(Main(), Sum()) == Total{expected} * words_);
  REQUIRE_CUDA(cudaMemsetAsync(Sum(), 0, sizeof(Total), Main()));
  REQUIRE_CUDA(cudaStreamSynchronize(Main()));
}

void Rig::CheckLaunch(const Executable& executable, unsigned expected) {
  REQUIRE_CUDA(cudaGraphLaunch(executable.get(), Main()));
  CheckResult(expected);
}

void Rig::CheckKept(const Blocks& blocks) {
  LetCudaReport();
  CHECK(HeldBytes() >= words_ * sizeof(unsigned));
  for (cudaStream_t stream : {outside_.get(), Side(), Main()}) {
    for (std::size_t count = 0; count < blocks.size(); ++count) {
      const Words outsider = outsiders_.emplace_back(Allocate(stream));
      REQUIRE_CUDA(Fill(stream, outsider, 0xBAD));
      for (const Words kept : blocks) CHECK_FALSE(Overlap(outsider, kept));
    }
  }
}

void Rig::CheckAllReturned() {
  REQUIRE_CUDA(cudaDeviceSynchronize());
  CHECK(Eventually([this] { return HeldBytes() == 0; }));
  const auto driver_allocations = Statistics().driver_allocations;
  Free(Allocate(Main()));
  CHECK(Statistics().driver_allocations == driver_allocations);
  for (const Words block : std::exchange(outsiders_, {})) Free(block);
  REQUIRE_CUDA(allocator_.FreeAllCached());
  CHECK(Statistics().reserved_bytes == 0);
}

void Rig::CheckLife(Executable executable, Graph source, const Blocks& blocks, unsigned expected,
                    Destroying destroying) {
  {
    INFO("while the source graph lives");
    CheckKept(blocks);
    CheckLaunch(executable, expected);
  }
  {
    INFO("while only the executable lives");
    source.reset();
    CheckKept(blocks);
    CheckLaunch(executable, expected);
  }
  {
    INFO("while only a launch is left");
    std::optional<Gate> gate;
    if (destroying == Destroying::kReturnsAtOnce) gate.emplace(Main());
    REQUIRE_CUDA(cudaGraphLaunch(executable.get(), Main()));
    executable.reset();
    if (gate) {
      CheckKept(blocks);
      CHECK(gate->IsShut());
      gate->Open();
    }
    CheckResult(expected);
  }
  CheckAllReturned();
}

caching_allocator::MemoryStatistics Rig::Statistics() const { return allocator_.GetStatistics().devices[0]; }

}  // namespace graph_test
