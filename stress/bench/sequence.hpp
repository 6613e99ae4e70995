// The workloads that do a fixed amount of work. Each is written out beforehand, so every subject gets the same calls.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace bench {

/// What one thread does, on one stream. A slot holds one block at a time.
struct Script {
  enum class Action : std::uint8_t { kAllocate, kFree, kLaunch, kWait };
  struct Step {
    Action action;
    std::size_t slot = 0;
    std::size_t bytes = 0;
  };

  std::vector<Step> steps;
  std::size_t slots = 0;
};

struct Sequence {
  std::string name;
  std::string summary;
  std::vector<std::string> memories;
  std::size_t threads = 1;
  Script (*write)(std::uint64_t seed, std::size_t threads) = nullptr;  // One thread's share.
};

inline constexpr const char* kColdStart = "cold-start";
/// A name for all the other sequences, whose point is their peak of memory.
inline constexpr const char* kPeaks = "peaks";

inline bool IsOfPeaks(const std::string& sequence) { return sequence != kColdStart; }

inline bool IsNamedBy(const std::vector<std::string>& workloads, const std::string& sequence) {
  return std::any_of(workloads.begin(), workloads.end(), [&sequence](const std::string& name) {
    return name == sequence || (name == kPeaks && IsOfPeaks(sequence));
  });
}

const std::vector<Sequence>& AllSequences();

}  // namespace bench
