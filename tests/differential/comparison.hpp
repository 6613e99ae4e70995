// Holds an allocator to what CUB does with the same program.
#pragma once

#include <optional>
#include <string>

#include "tests/differential/execution.hpp"
#include "tests/differential/program.hpp"

namespace differential {

/// CUB's run of a program that keeps the safety rules, or nothing if CUB took two streams for one and came to harm.
/// Throws std::logic_error if CUB does anything else that the rules do not foresee.
std::optional<Outcome> CleanRunWithCub(const Program& program);

/// The first thing that goes wrong with `subject`. That includes a wait for a gate that was still closed with CUB, and
/// so could be a deadlock, unless the guarantees list that wait.
std::optional<Fault> FindDifference(const Program& program, const Outcome& with_cub, const Subject& subject);

struct Difference {
  Program program;
  Fault fault;
};

/// Leaves out and simplifies steps for as long as the program stays safe with CUB and does `subject` the same harm.
Difference Shrink(Difference difference, const Subject& subject);

std::string Describe(const Difference& difference);

}  // namespace differential
