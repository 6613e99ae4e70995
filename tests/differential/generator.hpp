#pragma once

#include <cstdint>

#include "tests/differential/program.hpp"

namespace differential {

/// A random program that keeps the safety rules. A seed gives the same one everywhere.
Program Generate(std::uint64_t seed);

}  // namespace differential
