// The workloads that capture CUDA graphs.
#include <cstdint>
#include <thread>
#include <type_traits>
#include <utility>

#include "stress/bench/bytes.hpp"
#include "stress/bench/kernel.hpp"
#include "stress/bench/probe.hpp"
#include "stress/bench/timed_gate.hpp"
#include "stress/bench/workload.hpp"

namespace bench {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

constexpr std::size_t kLargeTemporary = 64 * kMiB;

/// The work that `queue` puts on a stream, captured and instantiated.
class CapturedGraph {
 public:
  template <typename Queue>
  CapturedGraph(cudaStream_t stream, Queue queue) : stream_(stream) {
    // In the other modes a miss of CUB's would fail, since its cudaMalloc is forbidden.
    Require(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "beginning a capture");
    queue();
    cudaGraph_t graph = nullptr;
    Require(cudaStreamEndCapture(stream, &graph), "ending a capture");
    graph_.reset(graph);
    cudaGraphExec_t executable = nullptr;
    Require(cudaGraphInstantiate(&executable, graph, 0), "instantiating a graph");
    executable_.reset(executable);
  }

  void Launch() const { Require(cudaGraphLaunch(executable_.get(), stream_), "launching a graph"); }
  void Run() const {
    Launch();
    stress::Synchronize(stream_);
  }

 private:
  template <typename Handle>
  using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudaError_t (*)(Handle)>;

  const cudaStream_t stream_;
  Owned<cudaGraph_t> graph_{nullptr, cudaGraphDestroy};
  Owned<cudaGraphExec_t> executable_{nullptr, cudaGraphExecDestroy};
};

/// Lets `use` have a block, and frees it. False if memory ran out.
template <typename Use>
bool WithTemporary(Allocator& allocator, std::size_t bytes, cudaStream_t stream, Use use) {
  Block block{nullptr, bytes, stream};
  if (RanOutOfMemory(allocator.Allocate(&block.pointer, bytes, stream))) return false;
  use(block);
  Free(allocator, block);
  return true;
}

class GraphLoopJob final : public Job {
 public:
  explicit GraphLoopJob(Stage stage) : stage_(std::move(stage)) {}

  std::uint64_t Run(Worker& worker) override {
    const cudaStream_t stream = stage_.streams[worker.Index()];
    std::uint64_t graphs = 0;
    do {
      CapturedGraph(stream, [&] { UseTemporaries(worker, stream); }).Run();
      ++graphs;
    } while (worker.Running());
    return graphs;
  }

 private:
  void UseTemporaries(Worker& worker, cudaStream_t stream) const {
    constexpr int kTemporaries = 10;
    for (int count = 0; count < kTemporaries; ++count) {
      const Block block = worker.Allocate(stage_.Only(), kMiB, stream);
      LaunchKernel(stream);
      worker.Free(stage_.Only(), block);
    }
  }

  const Stage stage_;
};

/// Kernels fill blocks with stamps, and copies bring each block's last word back to the host.
class Stamps {
 public:
  /// Fills the block with a stamp of its own, and gives that stamp's index.
  std::size_t Write(const Block& block) {
    Require(harness::Stamp(block.stream, block.pointer, block.bytes, StampAt(count_)), "launching a kernel");
    return count_++;
  }

  void CopyBack(const Block& block, std::size_t index) const {
    const void* last_word = static_cast<const char*>(block.pointer) + block.bytes - sizeof *words_;
    Require(cudaMemcpyAsync(words_ + index, last_word, sizeof *words_, cudaMemcpyDeviceToHost, block.stream), "a copy");
  }

  /// Once the copy has finished. It also erases the word, which the next launch must bring back again.
  bool TakeIsRight(std::size_t index) { return std::exchange(words_[index], 0) == StampAt(index); }

 private:
  static std::uint64_t StampAt(std::size_t index) { return 0x5717'0000 + index; }

  const std::unique_ptr<Allocator> pinned_ = subjects::MakeNone(Memory::kPinned);
  std::uint64_t* const words_ = static_cast<std::uint64_t*>(Allocate(*pinned_, 0, nullptr).pointer);
  std::size_t count_ = 0;
};

Readings CaptureTemporaries(Allocator& allocator, cudaStream_t stream) {
  constexpr int kLaunches = 3;
  // The simulator's kernels run on the CPU.
  const bool simulated = IsSimulated();
  const std::size_t wanted = simulated ? 10 : 400;
  const std::size_t bytes = (simulated ? 2 : 256) * kMiB;
  Stamps stamps;
  std::size_t made = 0;
  const CapturedGraph graph(stream, [&] {
    const auto use = [&stamps](const Block& block) { stamps.CopyBack(block, stamps.Write(block)); };
    while (made < wanted && WithTemporary(allocator, bytes, stream, use)) ++made;
  });

  Readings readings{{"temporaries", static_cast<double>(made)}, {"wrong_results", 0}};
  const auto launch = [&] {
    graph.Run();
    for (std::size_t index = 0; index < made; ++index) readings["wrong_results"] += stamps.TakeIsRight(index) ? 0 : 1;
  };
  for (int count = 1; count < kLaunches; ++count) launch();
  readings["peak_blocks"] = static_cast<double>(allocator.Measure().peak) / static_cast<double>(bytes);
  // The last launch runs beside a block from outside the graph, which it must leave alone.
  const bool has_room = WithTemporary(allocator, bytes, stream, [&](const Block& outsider) {
    const std::size_t index = stamps.Write(outsider);
    launch();
    stamps.CopyBack(outsider, index);
    stress::Synchronize(stream);
    readings["outsider_overwritten"] = stamps.TakeIsRight(index) ? 0 : 1;
  });
  if (!has_room) launch();
  return readings;
}

Readings RunTemporaries(const Subject& subject, const std::vector<cudaStream_t>& streams) {
  const std::unique_ptr<Allocator> allocator = MakeAllocator(subject, Memory::kDevice, streams);
  Readings readings = CaptureTemporaries(*allocator, streams[0]);
  // Nothing can wait for the driver to announce a graph's end, and a destructor that comes first must leave the
  // graph's blocks behind. Here those may fill the GPU.
  std::this_thread::sleep_for(milliseconds(30));
  return readings;
}

Readings RunMiss(const Subject& subject, const std::vector<cudaStream_t>& streams) {
  constexpr milliseconds kPause{1};  // Several times what the driver takes to announce a graph's end.
  constexpr milliseconds kLongestGate{20};
  const cudaStream_t stream = streams[0];
  const std::unique_ptr<Allocator> allocator = MakeAllocator(subject, Memory::kDevice, streams);
  const Block first = Allocate(*allocator, 256, stream);  // Setting up is the cold start's cost.
  CapturedGraph(stream, [&] {
    const Block temporary = Allocate(*allocator, kLargeTemporary, stream);
    LaunchKernel(stream);
    Free(*allocator, temporary);
  }).Run();
  std::this_thread::sleep_for(kPause);

  Readings readings;
  Block missed;
  {
    const TimedGate gate(streams[1], kLongestGate);
    std::this_thread::sleep_for(kPause);  // The gate's kernel and its thread start meanwhile.
    const Clock::time_point start = Clock::now();
    missed = Allocate(*allocator, kKiB, stream);
    readings["miss_us"] = NanosecondsSince(start) / 1e3;
    readings["outlasted_kernel"] = cudaStreamQuery(streams[1]) == cudaErrorNotReady ? 0 : 1;
  }
  for (const Block& block : {first, missed}) Free(*allocator, block);
  Require(cudaDeviceSynchronize(), "waiting for the device");
  return readings;
}

/// Whether a graph gets a block, and the program gets another just after it has launched and destroyed that graph.
bool AllocatesAfterGraph(Allocator& allocator, cudaStream_t stream) {
  const auto use = [stream](const Block& /*block*/) { LaunchKernel(stream, microseconds(50)); };
  bool captured = false;
  CapturedGraph(stream, [&] { captured = WithTemporary(allocator, kLargeTemporary, stream, use); }).Launch();
  const bool allocated = WithTemporary(allocator, kLargeTemporary, stream, [](const Block& /*block*/) {});
  stress::Synchronize(stream);
  return captured && allocated;
}

Readings RunLimit(const Subject& subject, const std::vector<cudaStream_t>& streams) {
  constexpr double kTries = 1000;
  constexpr Seconds kLongest{3};  // A try that fails may first wait for a long time.
  const std::unique_ptr<Allocator> allocator = subjects::MakeLimited(subject, kLargeTemporary / 2 * 3);
  double tries = 0;
  double successes = 0;
  const Clock::time_point start = Clock::now();
  while (tries < kTries && (successes == tries || Clock::now() - start < kLongest)) {
    if (AllocatesAfterGraph(*allocator, streams[0])) ++successes;
    ++tries;
  }
  return {{"tries", tries}, {"successes", successes}, {"try_us", NanosecondsSince(start) / 1e3 / tries}};
}

}  // namespace

Workload GraphLoopWorkload() {
  Workload workload{"graph-loop", "capture, instantiate, launch and destroy a graph with 10 temporaries of 1 MiB",
                    "graphs"};
  workload.make = [](const Stage& stage) -> std::unique_ptr<Job> { return std::make_unique<GraphLoopJob>(stage); };
  workload.max_threads = 1;  // On a second stream CUB would query a captured event, which ends that capture.
  workload.admits = [](const Subject& subject) {
    return subjects::CanCapture(subject) || subject.name == subjects::kNone;
  };
  workload.only_when_named = true;
  return workload;
}

std::vector<Probe> GraphProbes() {
  return {{"graph-miss", "a miss of 1 KiB beside a blocked kernel, after a graph with 64 MiB has been destroyed",
           subjects::CanCapture, RunMiss, 15},
          {"graph-limit", "1,000 times: destroy a launched graph, and at once need its memory under max_total_bytes",
           subjects::CanLimit, RunLimit},
          {"graph-memory", "400 temporaries of 256 MiB in one capture (10 of 2 MiB on the simulator), launched 3 times",
           subjects::CanCapture, RunTemporaries}};
}

}  // namespace bench
