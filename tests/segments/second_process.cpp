#include "tests/segments/second_process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <catch2/catch_test_macros.hpp>
#include <cstdio>
#include <numeric>
#include <string>

namespace segment_test {
namespace {

bool Succeeded(cudaError_t error, const char* call) {
  if (error != cudaSuccess) std::fprintf(stderr, "the second process: %s gave %s\n", call, cudaGetErrorName(error));
  return error == cudaSuccess;
}

/// Gives the end from which to read it. A loan is far smaller than a pipe's buffer.
int PutInPipe(const Loan& loan) {
  std::array<int, 2> ends{};
  REQUIRE(pipe2(ends.data(), O_CLOEXEC) == 0);
  REQUIRE(write(ends[1], &loan, sizeof(loan)) == static_cast<ssize_t>(sizeof(loan)));
  close(ends[1]);
  return ends[0];
}

pid_t SpawnSecondProcess(int input) {
  std::string program = "/proc/self/exe";
  std::string flag(kSecondProcessFlag);
  const std::array<char*, 3> arguments{program.data(), flag.data(), nullptr};
  posix_spawn_file_actions_t actions;
  REQUIRE(posix_spawn_file_actions_init(&actions) == 0);
  REQUIRE(posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO) == 0);
  pid_t child = 0;
  REQUIRE(posix_spawn(&child, program.c_str(), &actions, nullptr, arguments.data(), environ) == 0);
  posix_spawn_file_actions_destroy(&actions);
  return child;
}

}  // namespace

std::vector<Word> Pattern(std::uint32_t seed, std::size_t bytes) {
  std::vector<Word> words(bytes / sizeof(Word));
  std::iota(words.begin(), words.end(), Word{seed} << 32U);
  return words;
}

Reading LendToSecondProcess(const Loan& loan) {
  const int input = PutInPipe(loan);
  const pid_t child = SpawnSecondProcess(input);
  close(input);
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  REQUIRE(WIFEXITED(status));
  return static_cast<Reading>(WEXITSTATUS(status));
}

Reading ReadLoan() {
  Loan loan{};
  if (std::fread(&loan, sizeof(loan), 1, stdin) != 1) {
    std::fputs("the second process: its standard input holds no loan\n", stderr);
    return Reading::kFailed;
  }
  const cudaError_t started = cudaSetDevice(0);
  if (started == cudaErrorDevicesUnavailable) return Reading::kDeviceIsTaken;

  void* start = nullptr;
  std::vector<Word> found(loan.bytes / sizeof(Word));
  const bool has_read =
      Succeeded(started, "cudaSetDevice") &&
      Succeeded(cudaIpcOpenMemHandle(&start, loan.handle, cudaIpcMemLazyEnablePeerAccess), "cudaIpcOpenMemHandle") &&
      Succeeded(cudaMemcpy(found.data(), static_cast<char*>(start) + loan.offset, loan.bytes, cudaMemcpyDeviceToHost),
                "cudaMemcpy") &&
      Succeeded(cudaIpcCloseMemHandle(start), "cudaIpcCloseMemHandle");
  if (!has_read) return Reading::kFailed;
  return found == Pattern(loan.seed, loan.bytes) ? Reading::kMatches : Reading::kDiffers;
}

}  // namespace segment_test
