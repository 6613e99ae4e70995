// A second process that reads a block through an IPC handle. It is this program, executed afresh: CUDA does not work in
// the child of a plain fork.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

namespace segment_test {

using Word = std::uint64_t;

/// No two words are alike, within one pattern or between two seeds. So data from a wrong offset never passes.
std::vector<Word> Pattern(std::uint32_t seed, std::size_t bytes);

/// Where a block lies in an allocation, and the pattern that it holds.
struct Loan {
  cudaIpcMemHandle_t handle;
  std::size_t offset;
  std::size_t bytes;
  std::uint32_t seed;
};

/// The second process's exit status.
enum class Reading : std::uint8_t { kMatches = 0, kFailed = 1, kDiffers = 2, kDeviceIsTaken = 3 };

inline constexpr std::string_view kSecondProcessFlag = "--read-loan";

/// Starts the second process, and waits for it.
Reading LendToSecondProcess(const Loan& loan);

/// All that the second process does. The loan comes on its standard input.
Reading ReadLoan();

}  // namespace segment_test
