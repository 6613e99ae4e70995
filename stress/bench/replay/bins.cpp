#include "stress/bench/replay/bins.hpp"

#include <fmt/format.h>

#include <climits>
#include <stdexcept>
#include <string_view>

#include "caching_allocator/detail/configuration.hpp"
#include "stress/bench/replay/cells.hpp"

namespace bench {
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

void ApplyWord(std::string_view word, Options& options) {
  if (word == "fine") {
    options.fine_classes = true;
  } else if (word.substr(0, 6) == "exact=") {
    options.exact_above = ParseSize(word.substr(6));
  } else if (word.substr(0, 4) == "cap=") {
    options.max_cached_bytes = ParseSize(word.substr(4));
  } else {
    throw std::runtime_error(Quoted(word) + " is not fine, exact=BYTES or cap=BYTES");
  }
}

}  // namespace

Options ParseBins(const std::string& text) try {
  std::vector<std::string_view> words;
  SplitCells(text, ',', words);
  if (words.size() < 3) throw std::runtime_error("it must begin GROWTH,MIN_BIN,MAX_BIN");
  const auto number = [&](std::size_t index) { return static_cast<unsigned>(ParseSize(words[index], UINT_MAX)); };
  Options options = caching_allocator::detail::CubOptions(number(0), number(1), number(2), kNoLimit);
  for (std::size_t index = 3; index < words.size(); ++index) ApplyWord(words[index], options);
  if (const char* problem = caching_allocator::detail::FindProblem(options, false)) throw std::runtime_error(problem);
  return options;
} catch (const std::runtime_error& error) {
  throw std::runtime_error(fmt::format("--bins {}: {}", text, error.what()));
}

std::string FormatBins(const Options& options) {
  std::string text = fmt::format("{},{},{}", options.bin_growth, options.min_bin, options.max_bin);
  if (options.fine_classes) text += ",fine";
  if (options.exact_above != kNoLimit) text += ",exact=" + FormatSize(options.exact_above);
  if (options.max_cached_bytes != kNoLimit) text += ",cap=" + FormatSize(options.max_cached_bytes);
  return text;
}

std::vector<Options> DefaultBins(std::uint64_t largest_request) {
  Options powers = UncappedOptions();
  while ((std::uint64_t{1} << powers.max_bin) < largest_request) ++powers.max_bin;
  std::vector<Options> bins(3, powers);
  bins[1].fine_classes = true;
  bins[2].exact_above = std::size_t{1} << 20U;
  return bins;
}

bool CubCanUse(const Options& options) { return !options.fine_classes && options.exact_above == kNoLimit; }

bool IsExact(const Options& options, std::uint64_t request) {
  return request > options.exact_above ||
         request > caching_allocator::detail::SaturatingPower(options.bin_growth, options.max_bin);
}

std::string FormatAsCode(const Options& options, Memory memory) {
  const bool pinned = memory == Memory::kPinned;
  const char* prefix = pinned ? "host" : "device";
  std::string code = fmt::format("caching_allocator::Options {}_options;\n", prefix);
  const auto set = [&](const char* field, const auto& value) {
    code += fmt::format("{}_options.{} = {};\n", prefix, field, value);
  };
  set("bin_growth", options.bin_growth);
  set("min_bin", options.min_bin);
  set("max_bin", options.max_bin);
  if (options.fine_classes) set("fine_classes", true);
  if (options.exact_above != kNoLimit) set("exact_above", FormatSize(options.exact_above, /*as_code=*/true));
  set("max_cached_bytes", FormatSize(options.max_cached_bytes, /*as_code=*/true));
  return code + fmt::format("caching_allocator::Caching{0}Allocator {1}_allocator({1}_options);\n",
                            pinned ? "Host" : "Device", prefix);
}

}  // namespace bench
