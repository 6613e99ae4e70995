#include <array>
#include <atomic>
#include <thread>
#include <utility>

#include "stress/bench/kernel.hpp"
#include "stress/bench/workload.hpp"
#include "stress/subjects/hardened.hpp"

namespace bench {
namespace {

constexpr std::size_t kBatch = 16;

/// With fewer streams than threads, they share. `kWork` is in microseconds, and follows each pair.
template <void (Worker::*kFree)(Allocator&, const Block&), int kWork = 0>
class BasicPairsJob final : public Job {
 public:
  explicit BasicPairsJob(Stage stage) : stage_(std::move(stage)) {}

  std::uint64_t Run(Worker& worker) override {
    Allocator& allocator = stage_.Only();
    const cudaStream_t stream = stage_.streams[worker.Index() % stage_.streams.size()];
    std::uint64_t pairs = 0;
    do {
      for (std::size_t turn = 0; turn < kSizesInCycle; ++turn) {
        (worker.*kFree)(allocator, worker.Allocate(allocator, CycledSize(turn), stream));
        if constexpr (kWork != 0) WorkFor(std::chrono::microseconds(kWork));
      }
      pairs += kSizesInCycle;
    } while (worker.Running());
    return pairs;
  }

 private:
  const Stage stage_;
};

using PairsJob = BasicPairsJob<&Worker::Free>;

/// Only this release sees the label, so the baseline's rate stays that of plain pairs.
class LabelledPairsJob final : public Job {
 public:
  explicit LabelledPairsJob(Stage stage) : pairs_(std::move(stage)) {}

  std::uint64_t Run(Worker& worker) override {
    return subjects::WithLabel("pairs", [&] { return pairs_.Run(worker); });
  }

 private:
  PairsJob pairs_;
};

class StepsJob final : public Job {
 public:
  explicit StepsJob(Stage stage) : stage_(std::move(stage)) {}

  std::uint64_t Run(Worker& worker) override {
    constexpr std::uint64_t kStepsBetweenWaits = 8;
    Allocator& allocator = stage_.Only();
    const cudaStream_t stream = stage_.streams[worker.Index()];
    std::array<Block, kBatch> blocks;
    std::uint64_t steps = 0;
    do {
      for (std::size_t turn = 0; turn < kBatch; ++turn) {
        blocks[turn] = worker.Allocate(allocator, CycledSize(turn), stream);
      }
      LaunchKernel(stream);
      for (const Block& block : blocks) worker.Free(allocator, block);
      if (++steps % kStepsBetweenWaits == 0) stress::Synchronize(stream);
    } while (worker.Running());
    stress::Synchronize(stream);
    return steps;
  }

 private:
  const Stage stage_;
};

/// Each thread starts at its own place in the cycle of sizes, so the number of large blocks in use rises and falls.
class OverCapJob final : public Job {
 public:
  explicit OverCapJob(Stage stage) : stage_(std::move(stage)) {}

  std::uint64_t Run(Worker& worker) override {
    constexpr std::size_t kSizes = 13;  // From 512 B to 2 MiB, the top bin.
    Allocator& allocator = stage_.Only();
    const cudaStream_t stream = stage_.streams[worker.Index()];
    std::uint64_t pairs = 0;
    do {
      const Block block = worker.Allocate(allocator, std::size_t{512} << ((worker.Index() + pairs) % kSizes), stream);
      LaunchKernel(stream, std::chrono::microseconds(2));
      worker.Free(allocator, block);
    } while (++pairs % kSizes != 0 || worker.Running());
    stress::Synchronize(stream);
    return pairs;
  }

 private:
  const Stage stage_;
};

/// Each thread allocates on its own stream, and the next thread frees.
class CrossThreadJob final : public Job {
 public:
  explicit CrossThreadJob(Stage stage) : stage_(std::move(stage)), mailboxes_(stage_.threads) {}

  std::uint64_t Run(Worker& worker) override {
    Mailbox& inbox = mailboxes_[worker.Index()];
    Mailbox& outbox = mailboxes_[(worker.Index() + 1) % mailboxes_.size()];
    std::uint64_t calls = 0;
    do {
      const std::size_t made = Send(worker, outbox) + Receive(worker, inbox);
      if (made == 0) std::this_thread::yield();
      calls += made;
    } while (worker.Running());
    return calls / 2;
  }

  void FreeLeftovers(Worker& worker) override {
    for (Mailbox& mailbox : mailboxes_) {
      while (Receive(worker, mailbox) != 0) {
      }
    }
  }

 private:
  /// A ring of batches, with one sender and one receiver.
  struct Mailbox {
    alignas(kCacheLine) std::atomic<std::size_t> sent{0};
    alignas(kCacheLine) std::atomic<std::size_t> received{0};
    alignas(kCacheLine) std::array<std::array<Block, kSizesInCycle>, 4> batches;
  };

  std::size_t Send(Worker& worker, Mailbox& mailbox) const {
    const std::size_t sent = mailbox.sent.load(std::memory_order_relaxed);
    if (sent - mailbox.received.load(std::memory_order_acquire) == mailbox.batches.size()) return 0;
    std::size_t turn = 0;
    for (Block& block : mailbox.batches[sent % mailbox.batches.size()]) {
      block = worker.Allocate(stage_.Only(), CycledSize(turn++), stage_.streams[worker.Index()]);
    }
    mailbox.sent.store(sent + 1, std::memory_order_release);
    return kSizesInCycle;
  }

  std::size_t Receive(Worker& worker, Mailbox& mailbox) const {
    const std::size_t received = mailbox.received.load(std::memory_order_relaxed);
    if (received == mailbox.sent.load(std::memory_order_acquire)) return 0;
    for (const Block& block : mailbox.batches[received % mailbox.batches.size()]) worker.Free(stage_.Only(), block);
    mailbox.received.store(received + 1, std::memory_order_release);
    return kSizesInCycle;
  }

  const Stage stage_;
  std::vector<Mailbox> mailboxes_;
};

template <typename Kind>
std::unique_ptr<Job> MakeJob(const Stage& stage) {
  return std::make_unique<Kind>(stage);
}

template <typename Kind>
Workload Describe(const char* name, const char* summary, const char* unit = "pairs") {
  return {name, summary, unit, MakeJob<Kind>};
}

Workload WithPinned(Workload workload) {
  workload.memories.emplace_back(kPinnedOnly);
  return workload;
}

Workload FromThreads(std::size_t threads, Workload workload) {
  workload.min_threads = threads;
  return workload;
}

Workload On(StreamKind kind, Workload workload) {
  workload.stream_kind = kind;
  // Default streams cannot be attached.
  if (kind != StreamKind::kUnused) workload.admits = [](const Subject& subject) { return !subject.attaches; };
  return workload;
}

Workload OnlyWhenNamed(Workload workload) {
  workload.only_when_named = true;
  return workload;
}

constexpr std::size_t kCrowd = 64;  // More threads than most machines have cores.

Workload Pairs() {
  Workload workload =
      Describe<PairsJob>("pairs", "allocate and free, sizes cycling from 256 B to 512 KiB, a stream to each thread");
  workload.usual_threads.push_back(kCrowd);
  return WithPinned(workload);
}

Workload SpacedPairs() {
  Workload workload =
      Describe<BasicPairsJob<&Worker::Free, 20>>("spaced-pairs", "pairs, with 20 microseconds of CPU work after each");
  workload.usual_threads = {16, kCrowd};
  return workload;
}

Workload SharedStream() {
  Workload workload = Describe<PairsJob>("shared-stream", "pairs, with all threads on one stream");
  workload.count_streams = [](std::size_t /*threads*/) -> std::size_t { return 1; };
  return FromThreads(2, WithPinned(workload));
}

Workload IdlePairs() {
  Workload workload =
      Describe<PairsJob>("idle-pairs", "pairs that end with FreeIdle, or with a plain free where there is none");
  workload.make = [](const Stage& stage) {
    return stage.has_free_idle ? MakeJob<BasicPairsJob<&Worker::FreeIdle>>(stage) : MakeJob<PairsJob>(stage);
  };
  return OnlyWhenNamed(WithPinned(workload));
}

Workload OverCap() {
  Workload workload = Describe<OverCapJob>(
      "over-cap", "the default constructor above its cap: pairs of 512 B to 2 MiB around a kernel of 2 microseconds");
  workload.config = subjects::kCubDefaults;
  return FromThreads(4, workload);  // It takes three blocks of 2 MiB to pass the cap.
}

std::vector<Workload> ListWorkloads() {
  std::vector<Workload> all{
      Pairs(), SpacedPairs(),
      WithPinned(Describe<StepsJob>(
          "steps", "16 allocations, an empty kernel and 16 frees; the stream is waited for every 8 steps", "steps")),
      PixelWorkload()};
  for (const Workload& variant : PixelVariants()) all.push_back(variant);
  all.insert(
      all.end(),
      {PixelTurnsWorkload(),
       FromThreads(
           2, WithPinned(Describe<CrossThreadJob>("cross-thread", "pairs whose frees are made by the next thread"))),
       SharedStream(),
       FromThreads(2, On(StreamKind::kUnused,
                         Describe<PairsJob>("unused-streams", "pairs, on streams that have never run a kernel"))),
       On(StreamKind::kLegacy,
          Describe<PairsJob>("legacy-stream", "pairs, with all threads on the legacy default stream")),
       OverCap(),
       OnlyWhenNamed(On(StreamKind::kPerThread, Describe<PairsJob>("per-thread", "pairs, on cudaStreamPerThread"))),
       OnlyWhenNamed(
           FromThreads(2, On(StreamKind::kPerThread,
                             Describe<CrossThreadJob>("per-thread-ring", "cross-thread, on cudaStreamPerThread")))),
       IdlePairs(), GraphLoopWorkload()});
  // Last, since every allocator keeps its blocks' ages once the process has made a label.
  all.push_back(OnlyWhenNamed(
      WithPinned(Describe<LabelledPairsJob>("labelled-pairs", "pairs, with all threads under one ScopedLabel"))));
  return all;
}

}  // namespace

const std::vector<Workload>& AllWorkloads() {
  static const std::vector<Workload> all = ListWorkloads();
  return all;
}

}  // namespace bench
