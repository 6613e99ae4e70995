// Seeded random scripts, with and without random faults, reach the combinations of states that no case was written for.
#include <algorithm>
#include <catch2/catch_get_random_seed.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <random>

#include "tests/proof/effort.hpp"
#include "tests/proof/scripts.hpp"
#include "tests/support/runtime.hpp"

namespace proof {
namespace {

using Dice = std::minstd_rand;

class Gremlin final : public Probe {
 public:
  explicit Gremlin(Dice& dice) : dice_(dice) {}

  cudaError_t Before(const harness::Call& /*call*/) override { return Strikes() ? cudaErrorUnknown : cudaSuccess; }
  bool RefusesHostMemory() override { return Strikes(); }

 private:
  bool Strikes() { return dice_() % 25 == 0; }

  Dice& dice_;
};

// Keeps to the rules that the allocators set their callers, and to no others.
class RandomCaller {
 public:
  RandomCaller(Fixture& fixture, Dice& dice) : s_(fixture), dice_(dice) {}

  void Step() {
    cudaStream_t& stream = streams_[Below(streams_.size())];
    const std::size_t roll = Below(100);
    if (roll < 2) return AllocateOnAnotherThread();
    if (roll < 28) return Allocate(stream);
    if (roll < 72) return held_.empty() ? Allocate(stream) : StepWithBlock(roll - 28, stream);
    if (roll < 75) return s_.IsCapturing() ? s_.EndCapture() : s_.Synchronize(stream);
    if (roll < 78) return s_.IsCapturing() ? Branch(stream) : StepWithGraph(stream);
    if (roll < 80) return s_.Trim(Below(3) * kSmall);
    if (roll < 82) return s_.SetCap(Below(8) * kSmall);
    if (roll < 84) return static_cast<void>(s_.GetStatistics());
    if (roll < 85) return Reset(static_cast<int>(Below(2)));
    if (IsDefault(stream) || s_.IsCapturing(stream)) return;
    if (roll < 89) return s_.Attach(stream);
    if (roll < 93) return Detach(stream);
    roll < 97 ? Replace(stream) : Capture(stream);
  }

  // Has one of the streams reuse a block, and leaves that pending. True if the stream's frees then share a fence.
  bool Warm() {
    const cudaStream_t stream = streams_[Below(streams_.size())];
    if (s_.IsCapturing(stream) || !s_.Warm(stream)) return false;
    s_.Free(s_.Use(s_.AllocateAsync(stream), stream));
    if (void* const block = Below(2) == 0 ? s_.AllocateAsync(stream) : nullptr)
      held_.push_back({block, {stream}, false});
    return true;
  }

 private:
  struct Held {
    void* block;
    std::vector<cudaStream_t> streams;  // The allocation's, then the recorded ones. Null once destroyed.
    bool used;
    std::size_t capture = 0;  // The one that it was allocated in, counting from 1.
    bool outlived_attachment = false;
  };

  std::size_t Below(std::size_t limit) { return dice_() % limit; }
  std::size_t AnySize(bool odd) { return odd ? kSmall / 4 + Below(kUncached - kSmall / 4) : kSmall; }
  [[nodiscard]] int DeviceOf(cudaStream_t stream) const {
    return stream == streams_[2] || stream == streams_[3] ? 1 : 0;
  }

  void Allocate(cudaStream_t stream) {
    const std::size_t roll = Below(10);
    void* block = nullptr;
    if (roll < 3) {
      block = s_.AllocateAsync(stream, AnySize(roll == 0));
    } else if (roll < 4 && !IsDefault(stream)) {
      block = s_.AllocateOn(static_cast<int>(Below(2)), stream);
    } else {
      block = s_.Allocate(stream, AnySize(roll >= 8));
    }
    if (block == nullptr) return;
    held_.push_back({block, {stream}, Below(2) == 0, s_.IsCapturing(stream) ? graphs_ : 0});
    if (held_.back().used) s_.Use(block, stream);
  }

  void AllocateOnAnotherThread() {
    OnAnotherThread(s_, UseOnOwnStream);
    if (s_.x != nullptr) held_.push_back({s_.x, {nullptr}, true});
  }

  void StepWithBlock(std::size_t roll, cudaStream_t stream) {
    std::swap(held_[Below(held_.size())], held_.back());
    Held& held = held_.back();
    if (roll < 8) {
      // A graph's use must be one that the allocator hears of during the capture.
      const cudaStream_t user = held.streams[Below(held.streams.size())];
      if (user == nullptr || s_.IsCapturing(user)) return;
      s_.Use(held.block, user);
      held.used = true;
    } else if (roll < 14) {
      if (!s_.RecordStream(held.block, stream)) return;
      held.streams.push_back(stream);
      s_.Use(held.block, stream);
    } else {
      roll < 40 ? Free(held, roll < 22 ? stream : nullptr) : FreeUnusually(held);
      held_.pop_back();
    }
  }

  void Free(const Held& held, cudaStream_t last_user) {
    const cudaStream_t owner = held.streams.front();
    // A plain free cannot look at a stream that has been detached, and so would not see its capture.
    if (s_.IsCapturing(owner) && !held.outlived_attachment) s_.Use(held.block, owner);
    // A graph's edge does not order the work that a stream was given before the capture.
    const bool in_graph = s_.IsCapturing(owner);
    const bool can_order =
        owner != nullptr && in_graph == s_.IsCapturing(last_user) && (!in_graph || held.capture == graphs_);
    if (last_user == nullptr || (last_user != owner && !can_order)) return s_.Free(held.block);
    if (last_user != owner && (held.used || in_graph)) s_.Order(last_user, owner);
    s_.FreeAsync(s_.Use(held.block, last_user), last_user);
  }

  void FreeUnusually(const Held& held) {
    s_.x = held.block;
    !held.used&& held.streams.size() == 1 ? FreeXIdle(s_) : OnAnotherThread(s_, FreeX);
  }

  // Blocks may outlive their stream only if it is attached.
  void Abandon(cudaStream_t stream) {
    for (std::size_t index = held_.size(); index-- > 0;) {
      std::vector<cudaStream_t>& named = held_[index].streams;
      if (s_.IsAttached(stream)) std::replace(named.begin(), named.end(), stream, cudaStream_t{});
      if (std::count(named.begin(), named.end(), stream) == 0) continue;
      s_.Free(held_[index].block);
      held_.erase(held_.begin() + static_cast<std::ptrdiff_t>(index));
    }
  }

  void Replace(cudaStream_t& stream) {
    Abandon(stream);
    s_.DestroyStream(stream);
    stream = s_.NewStream(DeviceOf(stream));
  }

  void Detach(cudaStream_t stream) {
    for (Held& held : held_) held.outlived_attachment |= held.streams.front() == stream && s_.IsAttached(stream);
    s_.Detach(stream);
  }

  void Capture(cudaStream_t stream) {
    if (s_.IsCapturing()) return Branch(stream);
    Detach(stream);
    s_.BeginCapture(stream);
    ++graphs_;
  }

  // Forks or joins, between the two streams of a device.
  void Branch(cudaStream_t stream) {
    if (IsDefault(stream)) return;
    const std::size_t first = DeviceOf(stream) == 0 ? 0 : 2;
    const cudaStream_t other = streams_[streams_[first] == stream ? first + 1 : first];
    if (!s_.IsCapturing(other)) return;
    Detach(stream);
    s_.Order(stream, other);
  }

  void StepWithGraph(cudaStream_t stream) {
    if (graphs_ == 0) return s_.Synchronize(stream);
    const std::size_t graph = Below(graphs_);
    if (Below(2) == 0) s_.Launch(graph, stream);
    s_.DestroyGraph(graph);
  }

  void Reset(int device) {
    if (graphs_ != 0) return;
    const std::size_t first = device == 0 ? 0 : 2;
    Abandon(streams_[first]);
    Abandon(streams_[first + 1]);
    s_.ResetDevice(device);
    streams_[first] = s_.NewStream(device);
    streams_[first + 1] = s_.NewStream(device);
    const auto is_gone = [this](const Held& held) { return !s_.IsHeld(held.block); };
    held_.erase(std::remove_if(held_.begin(), held_.end(), is_gone), held_.end());
    // The default handles now name new streams, which surviving blocks were not allocated or recorded on.
    if (device != 0) return;
    for (Held& held : held_) std::replace_if(held.streams.begin(), held.streams.end(), IsDefault, cudaStream_t{});
  }

  Fixture& s_;
  Dice& dice_;
  std::array<cudaStream_t, 6> streams_ = {s_.a, s_.b, s_.far, s_.NewStream(1), cudaStreamLegacy, cudaStreamPerThread};
  std::vector<Held> held_;
  std::size_t graphs_ = 0;
};

// Each step has a seed of its own, so that it does much the same when others are left out.
struct Script {
  Script(std::uint32_t seed, const std::vector<Variant>& variants) {
    std::mt19937 random(seed);
    const auto one_in = [&random](unsigned odds) { return random() % odds == 0; };
    variant = variants[random() % variants.size()];
    if (one_in(2)) options.max_cached_bytes = random() % 6 * kSmall;
    if (one_in(4)) options.exact_above = kSmall;
    options.evict_oldest = one_in(2);
    options.wait_for_pending = one_in(4);
    options.fine_classes = one_in(4);
    options.poison = one_in(8);
    short_of_memory = one_in(4);
    faults = one_in(2);
    for (std::uint32_t& step : steps) step = static_cast<std::uint32_t>(random());
    options.wait_in_stream = one_in(3);
    if (one_in(2)) PauseBeforeGrowth(options);
  }

  // Some steps then warm a stream up, under options that let several streams share fences.
  void AimAtSharing() {
    warms = true;
    RoomToShare(options);
    // On the heap, a script can fill the lower cap.
    options.max_cached_bytes = variant.IsHeap() && steps.back() % 2 == 0 ? 8 * kSmall : 4 * options.max_cached_bytes;
    options.max_total_bytes *= 4;
    options.wait_for_pending = options.wait_in_stream = false;
    steps.resize(40);
  }

  // Empty if nothing went wrong.
  [[nodiscard]] std::string StoryOfFailure() {
    Fixture fixture(variant, options);
    if (short_of_memory) fixture.LimitDriverMemory(4 * kLarge);
    Dice dice(steps.size());
    Gremlin gremlin(dice);
    if (faults) fixture.SetMeddler(&gremlin);
    RandomCaller caller(fixture, dice);
    for (const std::uint32_t step : steps) {
      dice.seed(step);
      if (warms && step % 5 == 0) {
        shared_fences += caller.Warm() ? 1 : 0;
      } else {
        caller.Step();
      }
    }
    return fixture.Conclude().empty() ? "" : fixture.PrintLog();
  }

  // Leaves out each step that the failure does not need.
  void Shrink() {
    for (std::size_t index = steps.size(); index-- > 0;) {
      Script shorter = *this;
      shorter.steps.erase(shorter.steps.begin() + static_cast<std::ptrdiff_t>(index));
      if (shorter.StoryOfFailure().empty()) continue;
      *this = shorter;
      index = steps.size();
    }
  }

  Variant variant{};
  Options options = FixtureOptions();
  bool short_of_memory = false;
  bool faults = false;
  bool warms = false;
  std::size_t shared_fences = 0;
  std::vector<std::uint32_t> steps = std::vector<std::uint32_t>(60);
};

std::uint32_t ScaledByEffort(std::uint32_t scripts) {
  for (int effort = 0; effort < Effort(); ++effort) scripts *= 10;
  return scripts;
}

void RequireToPass(Script& script, std::uint32_t seed) {
  const bool passed = script.StoryOfFailure().empty();
  if (!passed) script.Shrink();
  INFO("--rng-seed " << seed << " (" << script.variant.Name() << (script.options.poison ? ", poison)" : ")"));
  INFO((passed ? "" : script.StoryOfFailure()));
  REQUIRE(passed);  // Shrinking every failure would take minutes.
}

TEST_CASE("Random scripts keep the invariants", "[random]") {
  test::SkipUnlessSimulated();
  const bool heap = GENERATE(false, true);
  const std::vector<Variant> variants = heap ? HeapVariants() : BinVariants();
  for (std::uint32_t index = 0; index < ScaledByEffort(heap ? 20 : 40); ++index) {
    Script script(Catch::getSeed() + index, variants);
    RequireToPass(script, Catch::getSeed() + index);
  }
}

TEST_CASE("Random scripts keep the invariants while streams share fences", "[random]") {
  test::SkipUnlessSimulated();
  const std::vector<Variant> variants =
      GENERATE(false, true) ? HeapVariants(Suits::kSharing) : BinVariants(Suits::kSharing);
  const std::uint32_t scripts = ScaledByEffort(15);
  std::size_t shared_fences = 0;
  for (std::uint32_t index = 0; index < scripts; ++index) {
    Script script(Catch::getSeed() + index, variants);
    script.AimAtSharing();
    RequireToPass(script, Catch::getSeed() + index);
    shared_fences += script.shared_fences;
  }
  CHECK(shared_fences >= scripts);
}

}  // namespace
}  // namespace proof
