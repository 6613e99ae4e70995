#include "stress/harness/cli/diagnosis.hpp"

#include <csignal>

#include "stress/harness/trial/scenario.hpp"
#include "stress/harness/trial/signals.hpp"

namespace stress {
namespace {

constexpr Diagnosis kRace{
    "race", "This is CUB's race: DeviceFree offers a block to other threads before it records the block's event.",
    "Apply the patch (patches/apply DIR), or use this project's header."};

constexpr Diagnosis kReusedHandle{
    "reused-handle",
    "This is not the race. CUB tells streams apart by their handles, so a new stream that got a destroyed one's handle "
    "was given a block that was still in use.",
    "Apply the follow-up patch compare-streams-by-id (patches/apply --follow-ups DIR), or use this project's header."};

constexpr Diagnosis kRaceOrReusedHandle{
    "race-or-reused-handle",
    "This is CUB's race, or a block that a new stream took with a destroyed one's handle and then passed on. Unpatched "
    "CUB has both faults, and this scenario provokes both.",
    "Apply the patch and its follow-ups (patches/apply --follow-ups DIR), or use this project's header."};

constexpr Diagnosis kFailedCall{
    "failed-call",
    "This is not the race. CUB does not recover from a CUDA call that fails, as --inject-faults makes some do.",
    "Use this project's header. The patch mends this in DeviceFree alone."};

constexpr Diagnosis kUnknownFault{
    "unknown", "This is none of CUB's known faults.",
    "None is known. If --allocator hardened fails in the same way, suspect the node or its driver."};

/// The race gives one block to two streams, or has one thread destroy the event that another is about to record.
bool RaceCanCause(const Finding& finding) {
  if (finding.kind == "crash") return finding.message.rfind(SignalName(SIGSEGV), 0) == 0;
  return finding.kind == "corruption" || finding.kind == "misuse" || finding.kind == "cuda-error";
}

}  // namespace

const Diagnosis* Diagnose(const TrialSpec& spec, const Outcome& outcome) {
  const bool patched = spec.subject->name == "cub-patched";
  if (!outcome.finding || (!patched && spec.subject->name != "cub")) return nullptr;

  const bool corruption = outcome.finding->kind == "corruption";
  const bool can_race = !patched && spec.threads > 1;
  if (outcome.finding->shared_handle) return &kReusedHandle;
  if (corruption && spec.scenario->name == "churn") return can_race ? &kRaceOrReusedHandle : &kReusedHandle;
  if (outcome.counts[kFaults] > 0 && !(corruption && can_race)) return &kFailedCall;
  return can_race && RaceCanCause(*outcome.finding) ? &kRace : &kUnknownFault;
}

}  // namespace stress
