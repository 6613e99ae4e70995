#include "stress/replay/player.hpp"

#include <algorithm>
#include <memory>
#include <optional>
#include <unordered_map>
#include <utility>

#include "stress/common/cuda.hpp"
#include "stress/replay/actor.hpp"
#include "stress/replay/bins.hpp"
#include "stress/runtime/interceptor.hpp"

namespace replay {
namespace {

using stress::Require;
using subjects::Allocator;
using subjects::Block;

/// Learns what an allocator holds from its calls to the driver, so that all are measured alike.
class DriverWatch final : public harness::Interceptor {
 public:
  struct DriverBlock {
    std::size_t bytes = 0;
    Tally* size_class = nullptr;  // Null until it has been handed out.
  };

  void After(const harness::Call& call, cudaError_t result) override {
    if (call.pointer == nullptr || result != cudaSuccess) return;
    if (call.name == "cudaMalloc" || call.name == "cudaHostAlloc") {
      blocks_[call.pointer] = {call.bytes};
      reserved_ += call.bytes;
    } else if (call.name == "cudaFree" || call.name == "cudaFreeHost") {
      reserved_ -= blocks_.extract(call.pointer).mapped().bytes;
      ++releases_;
    }
  }

  DriverBlock* Find(const void* pointer) {
    const auto found = blocks_.find(pointer);
    return found != blocks_.end() ? &found->second : nullptr;
  }
  [[nodiscard]] std::size_t Reserved() const { return reserved_; }
  [[nodiscard]] std::uint64_t Releases() const { return releases_; }

 private:
  std::unordered_map<const void*, DriverBlock> blocks_;
  std::size_t reserved_ = 0;
  std::uint64_t releases_ = 0;
};

void RaiseTo(Levels& peak, const Levels& now) {
  peak = {std::max(peak.requested, now.requested), std::max(peak.live, now.live), std::max(peak.cached, now.cached),
          std::max(peak.reserved, now.reserved)};
}

class Player {
 public:
  Player(const Script& script, const Subject& subject, const Config& config, const PlaySettings& settings)
      : script_(script),
        config_(config),
        settings_(settings),
        allocator_(subject.make(script.memory, config)),
        slots_(script.slots) {
    result_.subject = subject.name;
    result_.bins = subject.has_bins ? FormatBins(config) : "";
    result_.opaque = subject.name == subjects::kMallocAsync;
  }

  ~Player() {
    for (const Slot& slot : slots_) {
      if (slot.block.pointer != nullptr) allocator_->FreeBlock(slot.block);
    }
  }
  Player(const Player&) = delete;
  Player& operator=(const Player&) = delete;

  Playback Play() {
    const harness::ScopedInterceptor watching(watch_, harness::ScopedInterceptor::Scope::kAllThreads);
    try {
      script_.Read([this](const std::vector<Operation>& batch) { PlayBatch(batch); });
    } catch (const OutOfMemory&) {
      cudaGetLastError();
      result_.failure = "out of memory";
    }
    result_.timeline.resize(Playback::kMoments, now_);
    result_.releases = watch_.Releases();
    if (result_.opaque) result_.peak.reserved = allocator_->Measure().peak;
    return result_;
  }

 private:
  struct OutOfMemory : std::exception {};
  struct Slot {
    Block block;
    std::uint32_t stream = 0;
    std::size_t block_bytes = 0;
  };

  void PlayBatch(const std::vector<Operation>& batch) {
    const auto perform = [this](const Operation& operation) { Perform(operation); };
    if (!settings_.keep_threads) return static_cast<void>(std::for_each(batch.begin(), batch.end(), perform));
    for (auto first = batch.begin(); first != batch.end();) {
      const std::uint32_t thread = first->thread;
      const auto last = std::find_if(first, batch.end(), [=](const Operation& next) { return next.thread != thread; });
      const auto [actor, is_new] = actors_.try_emplace(thread);
      if (is_new) actor->second.Run([] { Require(stress::UseFirstDevice(), "cudaSetDevice"); });
      actor->second.Run([&] { std::for_each(first, last, perform); });
      if (script_.thread_ends[thread] < performed_) actors_.erase(thread);
      first = last;
    }
  }

  void Perform(const Operation& operation) {
    AdvanceTimeline(operation);
    Slot& slot = slots_[operation.slot];
    if (operation.frees != 0) {
      Free(operation, slot);
    } else {
      Allocate(operation, slot);
    }
    now_.reserved = std::max(watch_.Reserved(), now_.live);
    now_.cached = now_.reserved - now_.live;
    RaiseTo(result_.peak, now_);
    RaiseTo(result_.timeline.back(), now_);
    for (const std::uint32_t stream : {slot.stream, operation.stream}) {
      if (script_.stream_ends[stream] == performed_) streams_.erase(stream);
    }
    ++performed_;
  }

  void Allocate(const Operation& operation, Slot& slot) {
    slot = {{nullptr, operation.bytes, StreamOf(operation)}, operation.stream, operation.bytes};
    const cudaError_t error = allocator_->Allocate(&slot.block.pointer, slot.block.bytes, slot.block.stream);
    if (error == cudaErrorMemoryAllocation) throw OutOfMemory();
    Require(error, "an allocation");
    if (DriverWatch::DriverBlock* block = watch_.Find(slot.block.pointer)) {
      slot.block_bytes = block->bytes;
      Count(*block, operation.bytes);
    }
    now_.requested += slot.block.bytes;
    now_.live += slot.block_bytes;
  }

  void Count(DriverWatch::DriverBlock& block, std::size_t requested) {
    const bool missed = block.size_class == nullptr;
    if (missed) block.size_class = &result_.classes[IsExact(config_, requested) ? Playback::kExactClass : block.bytes];
    for (Tally* tally : {&result_.total, block.size_class}) {
      ++tally->allocations;
      tally->misses += missed ? 1 : 0;
      tally->requested_bytes += static_cast<double>(requested);
      tally->block_bytes += static_cast<double>(block.bytes);
    }
  }

  void Free(const Operation& operation, Slot& slot) {
    const Block block = std::exchange(slot.block, {});
    Require(operation.stream == slot.stream ? allocator_->FreeBlock(block) : FreeOn(block, StreamOf(operation)),
            "a free");
    now_.requested -= block.bytes;
    now_.live -= slot.block_bytes;
  }

  /// In the order of another stream, if the allocator can.
  cudaError_t FreeOn(const Block& block, cudaStream_t stream) {
    const cudaError_t error = allocator_->FreeAsync(block.pointer, stream);
    return error == cudaErrorNotSupported ? allocator_->FreeBlock(block) : error;
  }

  cudaStream_t StreamOf(const Operation& operation) {
    auto found = streams_.find(operation.stream);
    if (found == streams_.end()) found = streams_.emplace(operation.stream, stress::NewStream()).first;
    return found->second.get();
  }

  void AdvanceTimeline(const Operation& operation) {
    const double share = settings_.microseconds > 0
                             ? static_cast<double>(operation.microseconds) / static_cast<double>(settings_.microseconds)
                             : static_cast<double>(performed_) / static_cast<double>(script_.operations);
    const std::size_t moments = std::min(static_cast<std::size_t>(share * Playback::kMoments) + 1, Playback::kMoments);
    if (moments > result_.timeline.size()) result_.timeline.resize(moments, now_);
  }

  const Script& script_;
  const Config& config_;
  const PlaySettings settings_;
  DriverWatch watch_;
  std::unordered_map<std::uint32_t, stress::OwnedStream> streams_;
  const std::unique_ptr<Allocator> allocator_;
  std::unordered_map<std::uint32_t, Actor> actors_;
  std::vector<Slot> slots_;
  std::uint64_t performed_ = 0;
  Levels now_;
  Playback result_;
};

}  // namespace

Playback Play(const Script& script, const Subject& subject, const Config& config, const PlaySettings& settings) {
  return Player(script, subject, config, settings).Play();
}

}  // namespace replay
