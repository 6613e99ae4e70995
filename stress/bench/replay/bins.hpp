// Bin settings, as the command line and the report spell them: "2,8,30,fine,exact=1M,cap=4G".
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "stress/bench/subject.hpp"

namespace bench {

/// Throws std::runtime_error.
Options ParseBins(const std::string& text);
std::string FormatBins(const Options& options);

/// Powers of two that reach the largest request; those with fine classes; and those with exact large blocks.
std::vector<Options> DefaultBins(std::uint64_t largest_request);

/// Whether CUB's constructor can express the settings.
bool CubCanUse(const Options& options);
bool IsExact(const Options& options, std::uint64_t request);

/// Statements that declare an allocator with these settings.
std::string FormatAsCode(const Options& options, Memory memory);

}  // namespace bench
