#include "tests/differential/safety.hpp"

#include <algorithm>

namespace differential {

SafetyRules::Stream* SafetyRules::FindStream(const Step& step, int name) {
  name = Resolved(settings_, name);
  const std::tuple key(step.device, name, name == kPerThreadStream ? step.thread : 0);
  if (name < 0) streams_.try_emplace(key, Stream{step.device, name});
  const auto found = streams_.find(key);
  return found != streams_.end() && !found->second.destroyed ? &found->second : nullptr;
}

SafetyRules::Block* SafetyRules::FindBlock(const Step& step) {
  const auto found = blocks_.find(step.block);
  return found != blocks_.end() && found->second.device == step.device ? &found->second : nullptr;
}

SafetyRules::Work SafetyRules::Before(const Stream& stream) const {
  Work work = stream.queued;
  for (const auto& [key, other] : streams_) {
    const bool one_is_legacy = stream.name == kLegacyStream || other.name == kLegacyStream;
    if (one_is_legacy && stream.blocking && other.blocking && stream.device == other.device) work |= other.queued;
  }
  return work;
}

SafetyRules::Work SafetyRules::Queue(const Step& step, Stream& stream) {
  const Work work = Work().set(work_count_++);
  stream.queued = Before(stream) | work;
  DeviceOf(step).queued |= work;
  return work;
}

bool SafetyRules::Allocate(const Step& step, const Stream& stream) {
  if (Unfinished(DeviceOf(step).uncovered).any()) return false;
  const std::size_t bin_bytes = BinBytes(settings_, step.bytes);
  const Work inherited = IsUncacheable(bin_bytes, highest_cap_) ? Work() : Before(stream);
  return blocks_.try_emplace(step.block, Block{step.device, step.stream, bin_bytes, inherited, inherited}).second;
}

bool SafetyRules::MayUse(const Step& step) {
  const Block* const block = FindBlock(step);
  const Stream* const stream = FindStream(step, step.stream);
  return block != nullptr && stream != nullptr && Unfinished(block->inherited & ~Before(*stream)).none();
}

bool SafetyRules::Free(const Step& step) {
  const Block* const block = FindBlock(step);
  if (block == nullptr) return false;
  Device& device = DeviceOf(step);
  if (Releases(step)) {
    finished_ |= device.queued;
  } else if (Stream* const stream = FindStream(step, block->stream)) {
    stream->cached[block->bin_bytes] |= block->uses;
    device.uncovered |= block->uses & ~Before(*stream);
    device.freed_bytes += block->bin_bytes;
    if (stream->name == kLegacyStream) stream->queued = Before(*stream);
  } else {
    return false;
  }
  blocks_.erase(step.block);
  return true;
}

// Later pairs change nothing that the first has not.
bool SafetyRules::Repeat(const Step& step, const Stream& stream) {
  return !IsUncacheable(BinBytes(settings_, step.bytes), cap_) && Allocate(step, stream) && Free(step);
}

bool SafetyRules::AdmitOnStream(const Step& step, Stream& stream) {
  switch (step.action) {
    case Action::kAllocate:
      return Allocate(step, stream);
    case Action::kRepeat:
      return Repeat(step, stream);
    case Action::kUse:
      if (!MayUse(step)) return false;
      FindBlock(step)->uses |= Queue(step, stream);
      return true;
    case Action::kGate:
      Queue(step, stream);
      closed_gates_.insert(step.gate);
      return true;
    case Action::kOrder: {
      Stream* const earlier = FindStream(step, step.earlier);
      if (earlier == nullptr || earlier == &stream) return false;
      earlier->queued = Before(*earlier);
      stream.queued = Before(stream) | earlier->queued;
      return true;
    }
    case Action::kSynchronize:
      finished_ |= stream.name == kLegacyStream ? Before(stream) : stream.queued;
      return true;
    default:
      stream.destroyed = step.action == Action::kDestroy && stream.name >= 0;
      return stream.destroyed;
  }
}

bool SafetyRules::Admit(const Step& step) {
  if (exited_threads_.count(step.thread) != 0) return false;
  switch (step.action) {
    case Action::kFree:
      return Free(step);
    case Action::kFlush:
      for (Device& device : devices_) device = {device.queued, {}, 0};
      return true;
    case Action::kSetCap:
      cap_ = step.bytes;
      highest_cap_ = std::max(highest_cap_, cap_);
      cap_is_default_ = false;
      return true;
    case Action::kOpen:
      return closed_gates_.erase(step.gate) != 0;
    case Action::kSynchronizeDevice:
      finished_ |= DeviceOf(step).queued;
      return true;
    case Action::kCreateBlocking:
    case Action::kCreateNonBlocking: {
      const Stream stream{step.device, step.stream, step.action == Action::kCreateBlocking};
      return step.stream >= 0 && streams_.try_emplace({step.device, step.stream, 0}, stream).second;
    }
    case Action::kExit:
      return step.thread != 0 && exited_threads_.insert(step.thread).second;
    default:
      Stream* const stream = FindStream(step, step.stream);
      return stream != nullptr && AdmitOnStream(step, *stream);
  }
}

bool SafetyRules::MayConfuseCub(const Step& step) {
  const bool allocates = step.action == Action::kAllocate || step.action == Action::kRepeat;
  const Stream* const stream = allocates ? FindStream(step, step.stream) : nullptr;
  const auto confusable = [&](const auto& entry) {
    const Stream& other = entry.second;
    const bool same_handle = stream->name == other.name || (stream->name >= 0 && other.destroyed);
    const auto cached = other.cached.find(BinBytes(settings_, step.bytes));
    if (&other == stream || other.device != step.device || !same_handle || cached == other.cached.end()) return false;
    return Unfinished(cached->second & ~Before(*stream)).any();
  };
  return stream != nullptr && std::any_of(streams_.begin(), streams_.end(), confusable);
}

bool SafetyRules::Releases(const Step& step) const {
  return step.action == Action::kFree && IsUncacheable(blocks_.at(step.block).bin_bytes, cap_);
}

bool SafetyRules::MayWait(const Step& step, bool heap) const {
  const bool repeats = step.action == Action::kRepeat;
  if (step.action != Action::kFree && !repeats) return step.action == Action::kFlush || step.action == Action::kSetCap;
  if (Releases(step)) return true;
  // The heap counts whole pages against the cap, so any free may reach it. It lifts the default one.
  if (heap) return cap_ != kNoCap && !cap_is_default_;
  const std::size_t bytes = repeats ? BinBytes(settings_, step.bytes) : blocks_.at(step.block).bin_bytes;
  return devices_.at(static_cast<std::size_t>(step.device)).freed_bytes + bytes > cap_;
}

Program WithoutUnsafeSteps(const Program& program) {
  SafetyRules rules(program.settings);
  Program kept{program.settings, {}};
  for (const Step& step : program.steps) {
    if (rules.Admit(step)) kept.steps.push_back(step);
  }
  return kept;
}

bool KeepsTheRules(const Program& program) {
  SafetyRules rules(program.settings);
  const auto admit = [&](const Step& step) { return rules.Admit(step); };
  return std::all_of(program.steps.begin(), program.steps.end(), admit) && !rules.HasLiveBlocks();
}

bool MayConfuseCub(const Program& program) {
  SafetyRules rules(program.settings);
  for (const Step& step : program.steps) {
    if (rules.MayConfuseCub(step)) return true;
    rules.Admit(step);
  }
  return false;
}

}  // namespace differential
