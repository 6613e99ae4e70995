#include "tests/stress/invocation.hpp"

#include <sys/wait.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <set>
#include <sstream>

namespace stress_test {
namespace {

Result Invoke(const std::string& command) {
  Sandbox sandbox;
  Result result;
  result.status = sandbox.Run(command + " --json report.json");
  result.output = sandbox.output();
  result.report_text = sandbox.Read("report.json");
  INFO(result.output);
  REQUIRE(sandbox.Files() == (result.report_text.empty() ? "" : "report.json "));
  return result;
}

bool HasGpu() {
  Sandbox sandbox;
  sandbox.Run(kProgram + " --runtime cuda --scenario device-reuse --threads 2 --seconds 0.001");
  return sandbox.output().find("no usable GPU") == std::string::npos;
}

}  // namespace

Sandbox::Sandbox() {
  std::string name = (std::filesystem::temp_directory_path() / "stress test.XXXXXX").string();
  REQUIRE(mkdtemp(name.data()) != nullptr);
  folder_ = name;
}

Sandbox::~Sandbox() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

int Sandbox::Run(const std::string& command) {
  const std::string script = "unset OMPI_COMM_WORLD_RANK PMIX_RANK PMI_RANK MV2_COMM_WORLD_RANK SLURM_PROCID; cd '" +
                             folder_.string() + "' && export TMPDIR=\"$PWD\" && exec 2>&1 && " + command;
  std::FILE* pipe = popen(script.c_str(), "r");  // NOLINT(bugprone-command-processor)
  REQUIRE(pipe != nullptr);
  output_.clear();
  for (int letter = std::fgetc(pipe); letter != EOF; letter = std::fgetc(pipe)) output_ += static_cast<char>(letter);
  const int status = pclose(pipe);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

std::string Sandbox::Read(const std::string& name) const {
  std::ostringstream text;
  text << std::ifstream(folder_ / name).rdbuf();
  return text.str();
}

void Sandbox::Write(const std::string& name, const std::string& text) const { std::ofstream(folder_ / name) << text; }

std::string Sandbox::Files() const {
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) names.insert(entry.path().filename().string());
  std::string list;
  for (const std::string& name : names) list += name + " ";
  return list;
}

Result Stress(const std::string& flags, const std::string& program) {
  if (std::getenv("STRESS_TEST_ON_GPU") == nullptr) return Invoke(program + " --runtime simulated " + flags);
  static const bool kHasGpu = HasGpu();
  if (!kHasGpu) SKIP("no usable GPU for the stress test");
  return Invoke(program + " --runtime contexts --devices 4 " + flags);
}

Result Faulty(const std::string& flaw, const std::string& flags) {
  return Invoke(kFaultyProgram + " --runtime simulated --threads 2 --seconds 30 --allocator " + flaw + " " + flags);
}

void RequireAffectedCub() {
  Sandbox sandbox;
  REQUIRE(sandbox.Run(kProgram + " --list") == 0);
  if (sandbox.output().find("unavailable") == std::string::npos) return;
  REQUIRE_THAT(sandbox.output(), !ContainsSubstring("failed at build time"));
  SKIP("this CUB is already fixed, or unknown");
}

}  // namespace stress_test
