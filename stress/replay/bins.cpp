#include "stress/replay/bins.hpp"

#include <fmt/format.h>

#include <climits>
#include <stdexcept>
#include <string_view>

#include "caching_allocator/options.hpp"
#include "stress/replay/cells.hpp"
#include "stress/subjects/hardened.hpp"

namespace replay {
namespace {

using caching_allocator::kNoLimit;

constexpr std::string_view kSizeSuffixes = "KMGT";

std::size_t ParseSize(std::string_view text, std::size_t most = kNoLimit) {
  const std::size_t suffix = text.empty() ? std::string_view::npos : kSizeSuffixes.find(text.back());
  const std::size_t shift = suffix == std::string_view::npos ? 0 : 10 * (suffix + 1);
  const std::optional<std::uint64_t> value = Whole(text.substr(0, text.size() - (shift != 0 ? 1 : 0)));
  if (value && *value <= most >> shift) return *value << shift;
  throw std::runtime_error(Quoted(text) + " is not a usable number");
}

/// With `as_code`, 3 MiB is "std::size_t{3} << 20"; without, "3M".
std::string FormatSize(std::size_t bytes, bool as_code = false) {
  std::size_t steps = 0;
  for (; steps < kSizeSuffixes.size() && bytes != 0 && bytes % 1024 == 0; ++steps) bytes /= 1024;
  if (steps == 0) return std::to_string(bytes);
  if (as_code) return fmt::format("std::size_t{{{}}} << {}", bytes, 10 * steps);
  return std::to_string(bytes) + kSizeSuffixes[steps - 1];
}

void ApplyWord(std::string_view word, Config& config) {
  if (word == "fine") {
    config.fine_classes = true;
  } else if (word.substr(0, 6) == "exact=") {
    config.exact_above = ParseSize(word.substr(6));
  } else if (word.substr(0, 4) == "cap=") {
    config.max_cached_bytes = ParseSize(word.substr(4));
  } else {
    throw std::runtime_error(Quoted(word) + " is not fine, exact=BYTES or cap=BYTES");
  }
}

}  // namespace

Config ParseBins(const std::string& text) try {
  std::vector<std::string_view> words;
  SplitCells(text, ',', words);
  if (words.size() < 3) throw std::runtime_error("it must begin GROWTH,MIN_BIN,MAX_BIN");
  const auto number = [&](std::size_t index) { return static_cast<unsigned>(ParseSize(words[index], UINT_MAX)); };
  Config config{number(0), number(1), number(2)};
  for (std::size_t index = 3; index < words.size(); ++index) ApplyWord(words[index], config);
  if (const char* problem = subjects::FindProblem(config)) throw std::runtime_error(problem);
  return config;
} catch (const std::runtime_error& error) {
  throw std::runtime_error(fmt::format("--bins {}: {}", text, error.what()));
}

std::string FormatBins(const Config& config) {
  std::string text = fmt::format("{},{},{}", config.bin_growth, config.min_bin, config.max_bin);
  if (config.fine_classes) text += ",fine";
  if (config.exact_above != kNoLimit) text += ",exact=" + FormatSize(config.exact_above);
  if (config.max_cached_bytes != kNoLimit) text += ",cap=" + FormatSize(config.max_cached_bytes);
  return text;
}

std::vector<Config> DefaultBins(std::uint64_t largest_request) {
  Config powers;
  while ((std::uint64_t{1} << powers.max_bin) < largest_request) ++powers.max_bin;
  std::vector<Config> bins(3, powers);
  bins[1].fine_classes = true;
  bins[2].exact_above = std::size_t{1} << 20U;
  return bins;
}

bool IsExact(const Config& config, std::uint64_t request) {
  if (request > config.exact_above) return true;
  // Divides the request, rounding up, since the top bin's size may not fit a word.
  for (unsigned bin = 0; bin < config.max_bin && request > 1; ++bin) request = ((request - 1) / config.bin_growth) + 1;
  return request > 1;
}

std::string FormatAsCode(const Config& config, Memory memory) {
  const bool pinned = memory == Memory::kPinned;
  const char* prefix = pinned ? "host" : "device";
  std::string code = fmt::format("caching_allocator::Options {}_options;\n", prefix);
  const auto set = [&](const char* field, const auto& value) {
    code += fmt::format("{}_options.{} = {};\n", prefix, field, value);
  };
  set("bin_growth", config.bin_growth);
  set("min_bin", config.min_bin);
  set("max_bin", config.max_bin);
  if (config.fine_classes) set("fine_classes", true);
  if (config.exact_above != kNoLimit) set("exact_above", FormatSize(config.exact_above, /*as_code=*/true));
  set("max_cached_bytes", FormatSize(config.max_cached_bytes, /*as_code=*/true));
  return code + fmt::format("caching_allocator::Caching{0}Allocator {1}_allocator({1}_options);\n",
                            pinned ? "Host" : "Device", prefix);
}

}  // namespace replay
