#include <catch2/catch_test_macros.hpp>
#include <deque>
#include <map>
#include <set>

#include "stress/bench/measure.hpp"
#include "stress/runtime/runtime.hpp"

namespace bench {
namespace {

/// What one allocator was asked to do.
struct History {
  std::map<cudaStream_t, std::size_t> small_blocks;
  std::set<void*> large_blocks;
  std::set<cudaStream_t> traders;
  std::size_t flushed_bytes = 0;
  std::size_t trades_beside_busy_stream = 0;
  std::size_t other_trades = 0;
};

class Historian final : public Allocator {
 public:
  explicit Historian(History& history) : history_(history) {}

  cudaError_t Allocate(void** pointer, std::size_t bytes, cudaStream_t stream) override {
    const cudaError_t error = inner_->Allocate(pointer, bytes, stream);
    if (bytes <= 256) {
      ++history_.small_blocks[latest_ = stream];
    } else {
      history_.large_blocks.insert(*pointer);
      history_.traders.insert(stream);
      ++(cudaStreamQuery(latest_) == cudaErrorNotReady ? history_.trades_beside_busy_stream : history_.other_trades);
    }
    return error;
  }
  cudaError_t Free(int device, void* pointer) override { return inner_->Free(device, pointer); }
  cudaError_t FreeAllCached() override {
    history_.flushed_bytes = inner_->Counters().at(0).free;
    return inner_->FreeAllCached();
  }

 private:
  const std::unique_ptr<Allocator> inner_ = subjects::Hardened().make(Memory::kDevice, {});
  History& history_;
  cudaStream_t latest_ = nullptr;  // To have had a small block.
};

/// For each number of small blocks, how many streams had that many.
std::map<std::size_t, std::size_t> StreamsByBlocks(const History& history) {
  std::map<std::size_t, std::size_t> streams;
  for (const auto& [stream, blocks] : history.small_blocks) ++streams[blocks];
  return streams;
}

TEST_CASE("The costs of many streams are those of the work that they name", "[workloads]") {
  using Counts = std::map<std::size_t, std::size_t>;
  std::deque<History> histories;
  Subject subject;
  subject.make = [&](Memory, const Config&) { return std::make_unique<Historian>(histories.emplace_back()); };
  MeasureManyStreams(subject, 10, Seconds(0.001), 1);

  REQUIRE(histories.size() == 3);
  CHECK(StreamsByBlocks(histories[0]) == Counts{{2000, 10}});
  CHECK(histories[0].flushed_bytes == std::size_t{20'000} * 256);
  CHECK(StreamsByBlocks(histories[1]) == Counts{{1, 10}});
  CHECK(histories[1].flushed_bytes == 0);

  const History& trading = histories[2];
  CHECK(StreamsByBlocks(trading) == Counts{{1, 10}, {900, 1}});
  CHECK(trading.traders.size() == 2);
  CHECK(trading.large_blocks.size() == 1);
  CHECK(trading.other_trades >= 2);
  CHECK(trading.trades_beside_busy_stream >= 2);
  CHECK(harness::OutstandingResources().device_blocks == 0);
  CHECK(harness::TakeViolations().empty());
}

}  // namespace
}  // namespace bench
