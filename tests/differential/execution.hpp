// Runs a program on a fresh simulator, and sees what goes wrong.
#pragma once

#include <bitset>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tests/differential/allocator.hpp"
#include "tests/differential/program.hpp"

namespace differential {

struct Subject {
  std::string name;
  std::function<std::unique_ptr<Allocator>(const Settings&)> make;
  bool heap = false;  // Whether it is made under CACHING_ALLOCATOR_OPTIONS=heap=1.
};

Subject Cub();
Subject Overlay(bool heap);

enum class Harm { kWrongData, kReleasedMemory, kDeadStream, kMisuse, kError, kLeak, kWait };

struct Fault {
  Harm harm;
  std::size_t step;  // In which it showed. One past the last is the allocator's end.
  std::string what;
};

using Gates = std::bitset<kMaxSteps>;

struct StepRecord {
  Gates open;             // After the step. A call that waits for gated work opens the gates that hold it up.
  bool released = false;  // Whether it called cudaFree.
  bool recorded = false;  // Whether it was a free that called cudaEventRecord.
  bool reused = false;    // Whether it allocated memory that an earlier block had.
};

struct Outcome {
  std::optional<Fault> fault;  // The first. The run stops there.
  std::vector<StepRecord> steps;
};

/// The program must keep the safety rules.
Outcome Execute(const Program& program, const Subject& subject);

}  // namespace differential
