// An allocator's settings, as the command line and the report spell them: "heap", or
// "2,8,30,fine,exact=1M,cap=4G".
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "stress/replay/kinds.hpp"
#include "stress/subjects/subject.hpp"

namespace replay {

using subjects::Config;

/// Throws std::runtime_error.
Config ParseBins(const std::string& text);
std::string FormatBins(const Config& config);

/// Simplest first: the heap; powers of two that reach the largest request; those with fine classes; and those with
/// exact large blocks.
std::vector<Config> DefaultBins(std::uint64_t largest_request);

bool IsExact(const Config& config, std::uint64_t request);

/// Statements that declare an allocator with these settings.
std::string FormatAsCode(const Config& config, Memory memory);
/// The same as entries of CACHING_ALLOCATOR_OPTIONS. They set defaults too, since the program's own options lie
/// beneath.
std::string FormatAsEntries(const Config& config, Memory memory);

}  // namespace replay
