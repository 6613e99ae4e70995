#include "stress/replay/player.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <functional>
#include <memory>
#include <new>
#include <system_error>
#include <unordered_map>
#include <utility>

#include "stress/common/cuda.hpp"
#include "stress/replay/actor.hpp"
#include "stress/replay/bins.hpp"
#include "stress/runtime/interceptor.hpp"
#include "stress/runtime/runtime.hpp"

namespace replay {
namespace {

using stress::Require;
using subjects::Allocator;
using subjects::Block;

/// Decides how often to survey the heap. A survey visits every stream and cached block, so with many of those it must
/// be rare, or a replay's time would grow with their square.
class SurveyBudget {
 public:
  explicit SurveyBudget(const Script& script)
      : interval_((script.operations / kMostSurveys) + 1), stream_steps_(kStepsPerStream * script.stream_ends.size()) {}

  [[nodiscard]] bool AllowsForSpan(std::uint64_t operation) const {
    return steps_ <= kFreeSteps + (kStepsPerOperation * operation);
  }
  /// What operations earn is kept for the starts of the timeline's spans.
  [[nodiscard]] bool AllowsWithinSpan(std::uint64_t operation) const {
    return operation % interval_ == 0 && steps_ <= kFreeSteps;
  }
  void Spend(std::size_t visited) { steps_ += visited + stream_steps_; }
  [[nodiscard]] std::uint64_t Spent() const { return steps_; }

 private:
  static constexpr std::uint64_t kMostSurveys = 20'000;
  static constexpr std::uint64_t kStepsPerStream = 32;  // A step is a visit to one block.
  static constexpr std::uint64_t kStepsPerOperation = 8;
  static constexpr std::uint64_t kFreeSteps = 5'000'000;

  const std::uint64_t interval_;
  const std::uint64_t stream_steps_;
  std::uint64_t steps_ = 0;
};

/// The allocators give one error whichever memory has run out, but only the host's sets errno. A real driver may set it
/// for reasons of its own.
void ThrowIfHostRanOut(cudaError_t error) {
  if (error != cudaErrorMemoryAllocation || errno != ENOMEM) return;
  if (harness::CurrentRuntime().kind == harness::RuntimeKind::kSimulated) throw std::bad_alloc();
}

void RaiseTo(Levels& peak, const Levels& now) {
  for (const auto level : {&Levels::requested, &Levels::live, &Levels::cached, &Levels::reserved, &Levels::mapped,
                           &Levels::heap_free, &Levels::largest_free_range}) {
    peak.*level = std::max(peak.*level, now.*level);
  }
}

class Player {
 public:
  Player(const Script& script, const Subject& subject, const Config& config, const PlaySettings& settings)
      : script_(script), settings_(settings), allocator_(subject.make(script.memory, config)), slots_(script.slots) {
    result_.subject = subject.name;
    result_.bins = subject.has_bins ? FormatBins(config) : "";
    result_.opaque = subject.name == subjects::kMallocAsync;
    result_.heap = subject.has_heap && config.heap;
    result_.timeline.resize(1);
    gauge_ = result_.heap ? MakeHeapGauge(*allocator_) : MakeBlockGauge(config);
  }

  ~Player() {
    // In the order of addresses, since with very many blocks a random order misses the CPU's caches at each.
    const auto lower = [](const Slot& left, const Slot& right) {
      return std::less()(left.block.pointer, right.block.pointer);
    };
    std::sort(slots_.begin(), slots_.end(), lower);
    for (const Slot& slot : slots_) {
      if (slot.block.pointer != nullptr) allocator_->FreeBlock(slot.block);
    }
  }
  Player(const Player&) = delete;
  Player& operator=(const Player&) = delete;

  Playback Play() {
    const harness::ScopedInterceptor watching(*gauge_, harness::ScopedInterceptor::Scope::kAllThreads);
    try {
      script_.Read([this](const std::vector<Operation>& batch) {
        ReportProgress();
        PlayBatch(batch);
      });
    } catch (const OutOfMemory&) {
      cudaGetLastError();
      result_.failure = "out of memory";
    }
    ExtendTimeline(Playback::kMoments);
    Measure(/*survey=*/true);
    result_.last = now_;
    result_.survey_steps = surveys_.Spent();
    result_.releases = gauge_->Releases();
    // The heap can reach its peak in the middle of an operation.
    if (result_.opaque || result_.heap) result_.peak.reserved = allocator_->Measure().peak;
    return result_;
  }

 private:
  struct OutOfMemory : std::exception {};
  struct Slot {
    Block block;
    std::uint32_t stream = 0;
    std::size_t block_bytes = 0;
  };

  void ReportProgress() const {
    if (!settings_.progress) return;
    settings_.progress(fmt::format("{}, {}{}{}: {} of {} operations", script_.Title(), result_.subject,
                                   result_.bins.empty() ? "" : " ", result_.bins, performed_, script_.operations));
  }

  Actor& ActorOf(std::uint32_t thread) try {
    const auto [actor, is_new] = actors_.try_emplace(thread);
    if (is_new) actor->second.Run([] { Require(stress::UseFirstDevice(), "cudaSetDevice"); });
    return actor->second;
  } catch (const std::system_error&) {
    throw std::runtime_error(fmt::format("the host refused thread {}, perhaps for ulimit -v or -u: use --threads merge",
                                         actors_.size() + 1));
  }

  void PlayBatch(const std::vector<Operation>& batch) {
    const auto perform = [this](const Operation& operation) { Perform(operation); };
    if (!settings_.keep_threads) return static_cast<void>(std::for_each(batch.begin(), batch.end(), perform));
    for (auto first = batch.begin(); first != batch.end();) {
      const std::uint32_t thread = first->thread;
      const auto last = std::find_if(first, batch.end(), [=](const Operation& next) { return next.thread != thread; });
      ActorOf(thread).Run([&] { std::for_each(first, last, perform); });
      if (script_.thread_ends[thread] < performed_) actors_.erase(thread);
      first = last;
    }
  }

  void Perform(const Operation& operation) {
    ExtendTimeline(script_.MomentsUpTo(operation, performed_, settings_.microseconds));
    Slot& slot = slots_[operation.slot];
    if (operation.frees != 0) {
      Free(operation, slot);
    } else {
      Allocate(operation, slot);
    }
    const bool busiest = performed_ == script_.busiest_operation;
    Measure(busiest || surveys_.AllowsWithinSpan(performed_));
    if (busiest) result_.busiest = now_;
    for (const std::uint32_t stream : {slot.stream, operation.stream}) {
      if (script_.stream_ends[stream] == performed_) streams_.erase(stream);
    }
    ++performed_;
  }

  void Measure(bool survey) {
    gauge_->Read(now_);
    if (survey) surveys_.Spend(gauge_->Survey(now_));
    RaiseTo(result_.peak, now_);
    RaiseTo(result_.timeline.back(), now_);
  }

  void Allocate(const Operation& operation, Slot& slot) {
    slot = {{nullptr, operation.bytes, StreamOf(operation)}, operation.stream};
    errno = 0;
    const cudaError_t error = allocator_->Allocate(&slot.block.pointer, slot.block.bytes, slot.block.stream);
    ThrowIfHostRanOut(error);
    if (error == cudaErrorMemoryAllocation) throw OutOfMemory();
    Require(error, "an allocation");
    const Gauge::Served served = gauge_->Describe(slot.block);
    if (served.size_class != 0) Count(served, operation.bytes);
    slot.block_bytes = served.block_bytes;
    now_.requested += slot.block.bytes;
    now_.live += slot.block_bytes;
  }

  void Count(const Gauge::Served& served, std::size_t requested) {
    for (Tally* tally : {&result_.total, &result_.classes[served.size_class]}) {
      ++tally->allocations;
      tally->misses += served.missed ? 1 : 0;
      tally->requested_bytes += static_cast<double>(requested);
      tally->block_bytes += static_cast<double>(served.block_bytes);
    }
  }

  void Free(const Operation& operation, Slot& slot) {
    const Block block = std::exchange(slot.block, {});
    errno = 0;
    const cudaError_t error =
        operation.stream == slot.stream ? allocator_->FreeBlock(block) : FreeOn(block, StreamOf(operation));
    ThrowIfHostRanOut(error);
    Require(error, "a free");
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

  /// The new spans begin at the present levels.
  void ExtendTimeline(std::size_t moments) {
    if (moments <= result_.timeline.size()) return;
    const bool is_pause = moments > result_.timeline.size() + 1;  // Stale levels would show for all of it.
    Measure(is_pause || surveys_.AllowsForSpan(performed_));
    result_.timeline.resize(moments, now_);
  }

  const Script& script_;
  const PlaySettings& settings_;
  std::unordered_map<std::uint32_t, stress::OwnedStream> streams_;
  const std::unique_ptr<Allocator> allocator_;
  std::unique_ptr<Gauge> gauge_;
  std::unordered_map<std::uint32_t, Actor> actors_;
  std::vector<Slot> slots_;
  SurveyBudget surveys_{script_};
  std::uint64_t performed_ = 0;
  Levels now_;
  Playback result_;
};

}  // namespace

Playback Play(const Script& script, const Subject& subject, const Config& config, const PlaySettings& settings) {
  return Player(script, subject, config, settings).Play();
}

}  // namespace replay
