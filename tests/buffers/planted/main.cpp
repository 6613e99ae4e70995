// `planted-buffers SCENARIO FAULT [cuda]` runs one trial of a scenario against the headers that plant.cmake has
// damaged, and prints what it finds. With the fault `none` they are sound.
#include <cstdio>
#include <string_view>

namespace {

std::string_view planted_fault;

bool IsPlanted(std::string_view fault) { return fault == planted_fault; }

}  // namespace

#include "stress/harness/trial/monitor.hpp"
// NOLINTBEGIN(bugprone-suspicious-include): one translation unit, as each would compile the whole allocator.
#include "stress/harness/scenarios/large.cpp"
#include "stress/harness/scenarios/shared_buffers.cpp"
#include "stress/harness/scenarios/staging.cpp"
#include "stress/harness/scenarios/typed_buffers.cpp"
// NOLINTEND(bugprone-suspicious-include)

namespace {

void Print(const stress::Outcome& outcome) {
  if (outcome.finding) {
    std::printf("caught %s: %s\n", outcome.finding->kind.c_str(), outcome.finding->message.c_str());
  } else {
    std::printf("verdict: %s\n", stress::kVerdictNames.at(static_cast<std::size_t>(outcome.verdict)));
  }
  std::fflush(stdout);
}

void RunOneTrial(const stress::Scenario& scenario, bool on_gpu) {
  const subjects::Subject subject = subjects::Hardened();
  stress::TrialSpec spec;
  spec.runtime = {on_gpu ? harness::RuntimeKind::kCuda : harness::RuntimeKind::kSimulated, on_gpu ? 1 : 2};
  spec.subject = &subject;
  spec.scenario = &scenario;
  spec.threads = 4;
  spec.streams = 4;
  spec.seed = 1;
  spec.seconds = IsPlanted("none") ? 0.2 : 20;  // A trial ends at its first finding.
  spec.jitter = false;                          // Pauses give the streams time to finish, which hides these faults.
  stress::RunTrial(spec, Print);
}

}  // namespace

int main(int argc, char** argv) try {
  for (const stress::Scenario& scenario : {stress::StagingScenario(), stress::TypedBuffersScenario(),
                                           stress::SharedBuffersScenario(), stress::LargeScenario()}) {
    if (argc < 3 || scenario.name != argv[1]) continue;
    planted_fault = argv[2];
    RunOneTrial(scenario, argc > 3 && std::string_view(argv[3]) == "cuda");
    return 0;
  }
  std::fputs("usage: planted-buffers staging|typed-buffers|shared-buffers|large FAULT|none [cuda]\n", stderr);
  return 2;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
