// Catch2's main, with a clean slate for each test and one more option: --runtime simulated|cuda|contexts.
#include <catch2/catch_session.hpp>
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>
#include <climits>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "stress/runtime/mapping.hpp"
#include "stress/runtime/runtime.hpp"
#include "tests/support/runtime.hpp"

namespace {

constexpr int kTestDevices = 4;
constexpr int kBadUsageStatus = 2;
constexpr int kAllSkippedStatus = 4;  // Catch2's own, which it does not export.

class CleanSlate final : public Catch::EventListenerBase {
 public:
  using EventListenerBase::EventListenerBase;

  // Catch2 enters a test case once for each of its sections and generated values.
  void testCasePartialStarting(const Catch::TestCaseInfo& /*test*/, std::uint64_t /*part*/) override {
    if (simulated_) {
      harness::StartRuntime({harness::RuntimeKind::kSimulated, kTestDevices});
      return;
    }
    harness::LimitMemory(SIZE_MAX, SIZE_MAX);
    harness::LimitMapping(harness::MappingSupport::kFull);
    harness::LimitDriverVersion(INT_MAX);
    static_cast<void>(cudaSetDevice(0));
    static_cast<void>(cudaGetLastError());
  }

  void sectionStarting(const Catch::SectionInfo& /*section*/) override { ++depth_; }

  // The outermost section is the test case, and its end the last moment at which a failure still counts against it.
  void sectionEnded(const Catch::SectionStats& /*stats*/) override {
    if (--depth_ != 0) return;
    for (const std::string& violation : harness::TakeViolations()) FAIL_CHECK("unclaimed violation: " << violation);
  }

  // With debug containers, the prebuilt library's versions of these have other symbols and would not link.
  void listReporters(const std::vector<Catch::ReporterDescription>& /*all*/) override {}
  void listListeners(const std::vector<Catch::ListenerDescription>& /*all*/) override {}
  void listTests(const std::vector<Catch::TestCaseHandle>& /*all*/) override {}
  void listTags(const std::vector<Catch::TagInfo>& /*all*/) override {}

 private:
  bool simulated_ = test::IsSimulated();
  int depth_ = 0;
};

// Not left to Catch2's parser, which would pass containers between debug-mode code and a prebuilt library.
std::string TakeRuntimeOption(std::vector<const char*>& arguments) {
  constexpr std::string_view kJoined = "--runtime=";
  std::string runtime = "simulated";
  for (auto next = arguments.begin(); next != arguments.end();) {
    const std::string_view argument = *next;
    if (argument == "--runtime" && next + 1 != arguments.end()) {
      runtime = next[1];
      next = arguments.erase(next, next + 2);
    } else if (argument.substr(0, kJoined.size()) == kJoined) {
      runtime = argument.substr(kJoined.size());
      next = arguments.erase(next);
    } else {
      ++next;
    }
  }
  return runtime;
}

// Zero, or the status to exit with.
int StartTestRuntime(const std::string& name) {
  const std::map<std::string, harness::RuntimeConfig> configs = {
      {"simulated", {harness::RuntimeKind::kSimulated, kTestDevices}},
      {"cuda", {harness::RuntimeKind::kCuda, 0}},
      {"contexts", {harness::RuntimeKind::kContexts, kTestDevices}}};
  const auto config = configs.find(name);
  if (config == configs.end()) {
    std::cerr << "--runtime must be simulated, cuda or contexts, not '" << name << "'\n";
    return kBadUsageStatus;
  }
  // Streams that share a hardware queue wait for each other's gates. More queues make each context slower to start.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "16", /*replace=*/0);
  try {
    harness::StartRuntime(config->second);
    return 0;
  } catch (const harness::NoGpuError& error) {
    std::cerr << "All tests skipped: " << error.what() << '\n';
    return kAllSkippedStatus;
  } catch (const harness::EnvironmentError& error) {
    std::cerr << error.what() << '\n';
    return kBadUsageStatus;
  }
}

}  // namespace

CATCH_REGISTER_LISTENER(CleanSlate)

int main(int argc, char** argv) {
  std::vector<const char*> arguments(argv, argv + argc);
  if (const int status = StartTestRuntime(TakeRuntimeOption(arguments)); status != 0) return status;
  Catch::Session session;
  const int status = session.applyCommandLine(static_cast<int>(arguments.size()), arguments.data());
  return status != 0 ? status : session.run();
}
