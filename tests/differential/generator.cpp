// Proposes steps at random, and keeps those that the rules admit.
//
// Each program draws a few sizes, a few kinds of stream and a mix of actions of its own. A fault needs several steps to
// meet on one block, which they seldom do in a program that has a little of everything.
#include "tests/differential/generator.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>
#include <vector>

#include "stress/common/random.hpp"
#include "tests/differential/safety.hpp"

namespace differential {
namespace {

constexpr std::size_t kProposals = 100;
constexpr std::size_t kSteps = 56;         // A few more come with the last proposal, and at the end.
constexpr std::size_t kMaxLiveBlocks = 6;  // The last allocations may add three.
constexpr std::size_t kLargeBytes = std::size_t{16} << 20U;
static_assert(2 * kSteps <= kMaxSteps && kProposals <= kMaxSteps);

constexpr std::array<Settings, 6> kBins = {{{false, 8, 3, 7},
                                            {false, 2, 8, 12},
                                            {false, 2, 9, 21},
                                            {false, 3, 4, 13},
                                            {false, 4, 5, 12},
                                            {false, 2, 1, kNoTopBin}}};

class Generator {
 public:
  explicit Generator(std::uint64_t seed) : random_(seed) {}

  Program Run() {
    for (std::size_t count = random_.Below(4); count > 0; --count) Propose(AnyCreation());
    for (std::size_t count = 0; count < kProposals && steps_.size() < kSteps; ++count) {
      Propose(Pick(actions_));
    }
    while (!allocations_.empty()) {
      const Step step = AnyStep(Action::kFree);
      // If the block has outlived its stream, only a cap of 0 makes its free safe.
      if (!ProposeFree(step, AnyOf(allocations_))) Keep({Action::kSetCap});
    }
    return {settings_, steps_};
  }

 private:
  template <typename Choices>
  typename Choices::value_type Pick(const Choices& choices) {
    return choices[random_.Below(choices.size())];
  }

  int Below(int bound) { return static_cast<int>(random_.Below(static_cast<std::size_t>(bound))); }
  std::vector<Step>::iterator AnyOf(std::vector<Step>& steps) {
    return steps.begin() + Below(static_cast<int>(steps.size()));
  }
  Action AnyCreation() { return random_.OneIn(3) ? Action::kCreateBlocking : Action::kCreateNonBlocking; }

  // A free above the top bin waits and so opens every gate. Most programs must do without, to keep some closed.
  std::size_t AnySize() {
    std::size_t top = 1;
    for (unsigned bin = 0; bin < bins_.max_bin && top < kLargeBytes; ++bin) top *= bins_.growth;
    const std::size_t any = std::min(top, random_.UpToPowerOfTwo(3, 22));
    return Pick(std::array<std::size_t, 9>{0, any, any, any, any, top / 2 + 1, top, top + 1, kLargeBytes});
  }

  std::vector<std::size_t> DrawSizes() {
    std::vector<std::size_t> sizes(1 + random_.Below(3));
    for (std::size_t& size : sizes) size = AnySize();
    return sizes;
  }

  std::size_t DrawCap() {
    const std::size_t size = Pick(sizes_);
    const std::size_t bin = std::max(size, BinBytes(bins_, size));
    return Pick(std::array<std::size_t, 6>{0, size, bin, 3 * bin, 4 * kLargeBytes, kNoCap});
  }

  Settings DrawSettings() {
    Settings settings = bins_;
    if (!settings.is_default) settings.cap = random_.OneIn(2) ? kNoCap : DrawCap();
    settings.per_thread_build = random_.OneIn(2);
    return settings;
  }

  std::vector<Action> DrawActions() {
    std::vector<Action> actions;
    for (const Action common : {Action::kAllocate, Action::kUse, Action::kFree}) {
      actions.insert(actions.end(), 4 + random_.Below(4), common);
    }
    for (const Action rare : {Action::kFlush, Action::kSetCap, Action::kGate, Action::kOpen, Action::kOrder,
                              Action::kSynchronize, Action::kSynchronizeDevice, Action::kCreateBlocking,
                              Action::kCreateNonBlocking, Action::kDestroy, Action::kExit}) {
      if (random_.OneIn(3)) actions.insert(actions.end(), 1 + random_.Below(2), rare);
    }
    return actions;
  }

  std::vector<int> DrawDefaultStreams() {
    std::vector<int> streams(1 + random_.Below(2));
    for (int& stream : streams) {
      stream = Pick(std::array{kNullStream, kNullStream, kLegacyStream, kPerThreadStream, kPerThreadStream});
    }
    return streams;
  }

  int AnyStream(int device) {
    std::vector<int> streams;
    for (const Step& creation : creations_) {
      if (creation.device == device) streams.push_back(creation.stream);
    }
    return Pick(!streams.empty() && random_.OneIn(created_stream_odds_) ? streams : default_streams_);
  }

  bool Keep(const Step& step) {
    if (!rules_.Admit(step)) return false;
    steps_.push_back(step);
    return true;
  }

  // Half of the time, by the thread of the step before.
  Step AnyStep(Action action) {
    if (random_.OneIn(2)) turn_ = random_.Below(threads_.size());
    Step step{action, threads_[turn_], Below(devices_)};
    step.stream = AnyStream(step.device);
    return step;
  }

  void Propose(Action action) {
    Step step = AnyStep(action);
    switch (action) {
      case Action::kAllocate:
        return ProposeAllocations(step);
      case Action::kUse:
        return ProposeUse(step);
      case Action::kFree:
        if (!allocations_.empty()) ProposeFree(step, AnyOf(allocations_));
        return;
      case Action::kGate:
        return KeepGate(step);
      case Action::kCreateBlocking:
      case Action::kCreateNonBlocking:
        return KeepCreation(step);
      case Action::kDestroy:
        return ProposeDestruction(step);
      case Action::kExit:
        if (Keep(step)) threads_[turn_] = *std::max_element(threads_.begin(), threads_.end()) + 1;
        return;
      default:
        if (action == Action::kSetCap) step.bytes = DrawCap();
        if (action == Action::kOpen) step.gate = Below(gates_made_ + 1);
        if (action == Action::kOrder) step.earlier = AnyStream(step.device);
        Keep(step);
    }
  }

  DeviceIs AnyWayToTheDevice() {
    if (!random_.OneIn(3)) return DeviceIs::kCurrent;
    return devices_ > 1 && random_.OneIn(2) ? DeviceIs::kOnlyNamed : DeviceIs::kCurrentAndNamed;
  }

  static Step As(Action action, Step step) {
    step.action = action;
    step.device_is = DeviceIs::kCurrent;
    return step;
  }

  void KeepGate(Step step) {
    // Or soon every stream would be held, and none could overtake another.
    if (gates_made_ >= most_closed_gates_) {
      step.gate = gates_made_ - most_closed_gates_;
      Keep(As(Action::kOpen, step));
    }
    step.action = Action::kGate;
    step.gate = gates_made_++;
    Keep(step);
  }

  void ProposeAllocations(Step step) {
    if (allocations_.size() >= kMaxLiveBlocks) return;
    if (random_.OneIn(new_stream_odds_)) step.stream = NewStream(step);
    step.bytes = Pick(sizes_);
    if (!repeats_ || !random_.OneIn(2)) return AllocateSome(step);
    if (random_.OneIn(2)) {  // Only such a stream shares a fence through the overlay.
      Step creation = As(Action::kCreateNonBlocking, step);
      KeepCreation(creation);
      step.stream = creation.stream;
    }
    if (!ProposeRepeat(step)) return AllocateSome(step);
    if (Resolved(settings_, step.stream) == kLegacyStream && random_.OneIn(2)) return TakeTurns(step);
    ProposeAllocation(step);  // A second block would end the stream's streak.
    if (!allocations_.empty() && ProposeFree(As(Action::kFree, step), allocations_.end() - 1)) AskAgain(step);
  }

  bool ProposeRepeat(Step step) {
    step = As(Action::kRepeat, step);
    step.block = blocks_made_;
    if ((!may_confuse_cub_ && rules_.MayConfuseCub(step)) || !Keep(step)) return false;
    if (random_.OneIn(gate_odds_)) KeepGate(step);
    return true;
  }

  // One blocking stream after another uses a block of the legacy stream. Only the frees' events keep them in order.
  void TakeTurns(Step step) {
    Keep(As(Action::kSynchronize, step));
    for (const bool is_held_back : {true, false}) {
      step.block = blocks_made_;
      if (!Keep(step)) return;
      ++blocks_made_;
      allocations_.push_back(step);
      Step use = As(Action::kCreateBlocking, step);
      KeepCreation(use);
      if (is_held_back) KeepGate(use);
      Keep(As(Action::kUse, use));
      ProposeFree(As(Action::kFree, step), allocations_.end() - 1);
    }
  }

  // Several at once reach past the idle blocks of a cache, to the busy ones.
  void AllocateSome(const Step& step) {
    for (std::size_t count = 1 + random_.Below(3); count > 0; --count) ProposeAllocation(step);
  }

  void ProposeAllocation(Step step) {
    step.block = blocks_made_;
    step.device_is = AnyWayToTheDevice();
    if (!may_confuse_cub_ && rules_.MayConfuseCub(step)) step.stream = NewStream(step);
    if (!Keep(step)) {  // A freed block has a use that no event covers.
      Keep(As(random_.OneIn(2) ? Action::kFlush : Action::kSynchronizeDevice, step));
      if (!Keep(step)) return;
    }
    ++blocks_made_;
    allocations_.push_back(step);
    if (random_.OneIn(4)) return;
    // As most programs do, it fills the block. Some then wait for that.
    Keep(As(Action::kUse, step));
    if (random_.OneIn(wait_odds_)) Keep(As(Action::kSynchronize, step));
  }

  // A stream that no gate holds yet, and so the first to touch a block that is handed out too soon.
  int NewStream(const Step& step) {
    Step creation = As(AnyCreation(), step);
    KeepCreation(creation);
    return creation.stream;
  }

  void KeepCreation(Step& step) {
    step.stream = streams_made_++;
    Keep(creations_.emplace_back(step));
  }

  // The time to ask for a block's size is when it has just been freed in use. Its owner may go on working meanwhile.
  void AskAgain(Step step) {
    if (allocations_.size() >= kMaxLiveBlocks) return;
    const std::size_t bytes = std::exchange(step.bytes, AnySize());
    if (random_.OneIn(2)) ProposeAllocation(step);
    step.bytes = bytes;
    step.thread = Pick(threads_);
    step.stream = random_.OneIn(3) ? AnyStream(step.device) : NewStream(step);
    AllocateSome(step);
  }

  void ProposeUse(Step step) {
    if (allocations_.empty()) return;
    const auto place = AnyOf(allocations_);
    const Step allocation = *place;
    step.block = allocation.block;
    step.device = allocation.device;
    step.stream = random_.OneIn(other_stream_odds_) ? AnyStream(step.device) : allocation.stream;
    if (!rules_.MayUse(step)) Keep(As(Action::kSynchronize, allocation));  // As a producer does for its consumer.
    if (rules_.MayUse(step) && random_.OneIn(gate_odds_)) KeepGate(step);
    // A block's last user often frees it.
    if (Keep(step) && !random_.OneIn(2) && ProposeFree(As(Action::kFree, step), place)) AskAgain(allocation);
  }

  bool ProposeFree(Step step, std::vector<Step>::iterator allocation) {
    step.block = allocation->block;
    step.device = allocation->device;
    step.device_is = AnyWayToTheDevice();
    if (!Keep(step)) return false;
    allocations_.erase(allocation);
    return true;
  }

  void ProposeDestruction(Step step) {
    if (creations_.empty()) return;
    const auto creation = AnyOf(creations_);
    step.device = creation->device;
    step.stream = creation->stream;
    // A block that is in a bin and loses its stream is stuck until the cap falls.
    const auto needs_it = [&](const Step& allocation) {
      return allocation.stream == step.stream && BinBytes(settings_, allocation.bytes) != 0;
    };
    if (std::any_of(allocations_.begin(), allocations_.end(), needs_it) && !random_.OneIn(4)) return;
    creations_.erase(creation);
    Keep(step);
  }

  std::vector<int> DrawThreads() {
    std::vector<int> threads = {0, 1, 2};
    threads.resize(Pick(std::array<std::size_t, 4>{1, 2, 2, 3}));
    return threads;
  }

  // What the program is made of. Each is drawn from those above it.
  stress::Random random_;
  const Settings bins_ = random_.OneIn(2) ? Settings() : Pick(kBins);
  const std::vector<std::size_t> sizes_ = DrawSizes();
  const Settings settings_ = DrawSettings();
  const std::vector<Action> actions_ = DrawActions();
  const std::vector<int> default_streams_ = DrawDefaultStreams();
  const int devices_ = random_.OneIn(5) ? kDevices : 1;
  const std::size_t other_stream_odds_ = std::size_t{1} << random_.Below(6);
  const std::size_t created_stream_odds_ = std::size_t{1} << random_.Below(4);
  const std::size_t new_stream_odds_ = 3 + random_.Below(4);
  const std::size_t gate_odds_ = 1 + random_.Below(3);
  const std::size_t wait_odds_ = std::size_t{1} << random_.Below(5);
  const int most_closed_gates_ = 1 << random_.Below(3);
  const bool may_confuse_cub_ = random_.OneIn(4);
  const bool repeats_ = random_.OneIn(3);

  std::vector<int> threads_ = DrawThreads();  // One that exits is replaced.
  std::size_t turn_ = 0;
  SafetyRules rules_{settings_};
  std::vector<Step> steps_;
  std::vector<Step> allocations_;  // Of the live blocks.
  std::vector<Step> creations_;    // Of the live streams.
  int blocks_made_ = 0;
  int streams_made_ = 0;
  int gates_made_ = 0;
};

}  // namespace

Program Generate(std::uint64_t seed) { return Generator(seed).Run(); }

}  // namespace differential
