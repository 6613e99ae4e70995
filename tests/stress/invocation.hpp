// Runs allocator-stress as a user would.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>

namespace stress_test {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;
using Json = nlohmann::json;

inline const std::string kProgram = "'" STRESS_PROGRAM "'";
inline const std::string kFaultyProgram = "'" FAULTY_PROGRAM "'";
inline const std::string kBriefFlags = " --runtime simulated --scenario churn --threads 2 --seconds 0.01";
inline const std::string kBriefRun = kProgram + kBriefFlags;

/// An empty folder in which commands run. It is also their TMPDIR, so that anything they leave behind shows.
class Sandbox {
 public:
  Sandbox();
  ~Sandbox();
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;

  /// Gives the exit status of a shell command, which inherits no rank.
  int Run(const std::string& command);
  /// Of the last command: both streams.
  [[nodiscard]] const std::string& output() const { return output_; }
  [[nodiscard]] std::string Read(const std::string& name) const;
  void Write(const std::string& name, const std::string& text) const;
  /// Sorted, with a space after each.
  [[nodiscard]] std::string Files() const;

 private:
  std::filesystem::path folder_;
  std::string output_;
};

struct Result {
  int status = -1;
  std::string output;
  std::string report_text;

  [[nodiscard]] Json Report() const { return Json::parse(report_text); }
  [[nodiscard]] Json Trials() const { return Report().at("trials"); }
  [[nodiscard]] int Count(const std::string& verdict) const { return Report().at("summary").at(verdict); }
  /// Of the first trial, which must have one.
  [[nodiscard]] Json Finding() const { return Trials().at(0).at("finding"); }
};

inline std::string Text(const Json& json) { return json.get<std::string>(); }

/// On four simulated devices or, with STRESS_TEST_ON_GPU set, on four contexts; skips the test if there is no GPU.
Result Stress(const std::string& flags, const std::string& program = kProgram);
/// With an allocator of faulty_main.cpp, on the simulator. The trial is long, as it ends at its finding.
Result Faulty(const std::string& flaw, const std::string& flags);
/// Skips the test if this build's CUB has no race to find or to patch.
void RequireAffectedCub();

}  // namespace stress_test
