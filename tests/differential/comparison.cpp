#include "tests/differential/comparison.hpp"

#include <fmt/format.h>

#include <cstddef>
#include <stdexcept>
#include <utility>
#include <vector>

#include "tests/differential/safety.hpp"

namespace differential {
namespace {

[[noreturn]] void RefuteTheRules(const Difference& difference) {
  throw std::logic_error("the safety rules are wrong about CUB:\n" + Describe(difference));
}

template <typename Change>
Program WithEachStep(Program program, Change change) {
  for (Step& step : program.steps) change(step);
  return program;
}

Program Without(Program program, std::size_t index) {
  program.steps.erase(program.steps.begin() + static_cast<std::ptrdiff_t>(index));
  return program;
}

// Programs that are simpler in one respect, or else the same.
std::vector<Program> Simplifications(const Program& program) {
  Program with_defaults{{}, program.steps};
  with_defaults.settings.per_thread_build = program.settings.per_thread_build;
  Program in_plain_build = program;
  in_plain_build.settings.per_thread_build = false;
  return {
      WithEachStep(program, [](Step& step) { step.device_is = DeviceIs::kCurrent; }),
      WithEachStep(program, [](Step& step) { step.device = 0; }),
      WithEachStep(program, [](Step& step) { step.thread = 0; }),
      with_defaults,
      in_plain_build,
  };
}

// Takes the candidate if it differs from CUB in the same way.
bool TryInstead(Difference& difference, const Program& candidate, const Subject& subject) {
  Program program = WithoutUnsafeSteps(candidate);
  if (!KeepsTheRules(program) || Describe(program) == Describe(difference.program)) return false;
  if (MayConfuseCub(program) && !MayConfuseCub(difference.program)) return false;
  const std::optional<Outcome> with_cub = CleanRunWithCub(program);
  std::optional<Fault> fault = with_cub ? FindDifference(program, *with_cub, subject) : std::nullopt;
  if (!fault || fault->harm != difference.fault.harm) return false;
  difference = {std::move(program), std::move(*fault)};
  return true;
}

bool DropSteps(Difference& difference, const Subject& subject) {
  bool dropped = false;
  for (std::size_t index = difference.program.steps.size(); index-- > 0;) {
    if (index >= difference.program.steps.size()) continue;  // An allocation has taken its block's other steps with it.
    dropped = TryInstead(difference, Without(difference.program, index), subject) || dropped;
  }
  return dropped;
}

// One block may be there only to take another out of the cache, and then neither can go alone.
bool DropTwoBlocks(Difference& difference, const Subject& subject) {
  const Program program = difference.program;
  const auto allocates = [&](std::size_t index) { return program.steps[index].action == Action::kAllocate; };
  for (std::size_t second = 0; second < program.steps.size(); ++second) {
    for (std::size_t first = 0; first < second && allocates(second); ++first) {
      if (allocates(first) && TryInstead(difference, Without(Without(program, second), first), subject)) return true;
    }
  }
  return false;
}

bool Simplify(Difference& difference, const Subject& subject) {
  for (const Program& candidate : Simplifications(difference.program)) {
    if (TryInstead(difference, candidate, subject)) return true;
  }
  return false;
}

}  // namespace

std::optional<Outcome> CleanRunWithCub(const Program& program) {
  Outcome outcome = Execute(program, Cub());
  SafetyRules rules(program.settings);
  for (std::size_t index = 0; index < outcome.steps.size(); ++index) {
    if (rules.Releases(program.steps[index]) && !outcome.steps[index].released) {
      RefuteTheRules({program, {Harm::kMisuse, index, "CUB cached the block"}});
    }
    rules.Admit(program.steps[index]);
  }
  if (!outcome.fault) return outcome;
  if (outcome.fault->harm != Harm::kWrongData || !MayConfuseCub(program)) RefuteTheRules({program, *outcome.fault});
  return std::nullopt;
}

std::optional<Fault> FindDifference(const Program& program, const Outcome& with_cub, const Subject& subject) {
  const Outcome outcome = Execute(program, subject);
  if (outcome.fault) return outcome.fault;
  SafetyRules rules(program.settings);
  Gates open;
  for (std::size_t index = 0; index < program.steps.size(); ++index) {
    const Gates awaited = outcome.steps[index].open & ~open;
    if ((awaited & ~with_cub.steps[index].open).any() && !rules.MayWait(program.steps[index], subject.heap)) {
      return Fault{Harm::kWait, index, "it waited for a gate, and with CUB it did not"};
    }
    open |= awaited;
    rules.Admit(program.steps[index]);
  }
  return std::nullopt;
}

Difference Shrink(Difference difference, const Subject& subject) {
  while (DropSteps(difference, subject) || Simplify(difference, subject) || DropTwoBlocks(difference, subject)) {
  }
  return difference;
}

std::string Describe(const Difference& difference) {
  return fmt::format("{}In step {}: {}.\n", Describe(difference.program), difference.fault.step + 1,
                     difference.fault.what);
}

}  // namespace differential
