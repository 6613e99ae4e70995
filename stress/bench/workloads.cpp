#include <array>
#include <atomic>
#include <thread>
#include <utility>

#include "stress/bench/kernel.hpp"
#include "stress/bench/workload.hpp"

namespace bench {
namespace {

constexpr std::size_t kBatch = 16;

/// With fewer streams than threads, they share.
class PairsJob final : public Job {
 public:
  explicit PairsJob(Stage stage) : stage_(std::move(stage)) {}

  std::uint64_t Run(Worker& worker) override {
    Allocator& allocator = stage_.Only();
    const cudaStream_t stream = stage_.streams[worker.Index() % stage_.streams.size()];
    std::uint64_t pairs = 0;
    do {
      for (std::size_t turn = 0; turn < kSizesInCycle; ++turn) {
        worker.Free(allocator, worker.Allocate(allocator, CycledSize(turn), stream));
      }
      pairs += kSizesInCycle;
    } while (worker.Running());
    return pairs;
  }

 private:
  const Stage stage_;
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

std::size_t OneEach(std::size_t threads) { return threads; }
std::size_t OneForAll(std::size_t /*threads*/) { return 1; }

}  // namespace

const std::vector<Workload>& AllWorkloads() {
  static const std::vector<std::string> either{kDeviceOnly, kPinnedOnly};
  static const std::vector<Workload> all{
      {"pairs", "allocate and free, sizes cycling from 256 B to 512 KiB, a stream to each thread", "pairs", either, 1,
       1, OneEach, MakeJob<PairsJob>},
      {"steps", "16 allocations, an empty kernel and 16 frees; the stream is waited for every 8 steps", "steps", either,
       1, 1, OneEach, MakeJob<StepsJob>},
      PixelWorkload(),
      GpuBoundPixelWorkload(),
      {"cross-thread", "pairs whose frees are made by the next thread", "pairs", either, 2, 1, OneEach,
       MakeJob<CrossThreadJob>},
      {"shared-stream", "pairs, with all threads on one stream", "pairs", either, 2, 1, OneForAll, MakeJob<PairsJob>},
      {"unused-streams",
       "pairs, on streams that have never run a kernel",
       "pairs",
       {kDeviceOnly},
       2,
       1,
       OneEach,
       MakeJob<PairsJob>,
       true}};
  return all;
}

}  // namespace bench
