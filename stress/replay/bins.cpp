#include "stress/replay/bins.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <climits>
#include <stdexcept>
#include <string_view>
#include <utility>

#include "caching_allocator/options.hpp"
#include "stress/replay/cells.hpp"
#include "stress/subjects/hardened.hpp"

namespace replay {
namespace {

using caching_allocator::kNoLimit;

constexpr std::string_view kUnits = "BKMGT";  // Each is 1024 times the one before.

/// Takes "G", "GB", "Gi" or "GiB", in either case, off the end, and gives its power of two.
std::size_t TakeUnit(std::string_view& text) {
  const std::string_view unit = text.substr(std::min(text.find_first_not_of("0123456789. "), text.size()));
  for (std::size_t step = 0; step < kUnits.size(); ++step) {
    const std::string letter(1, static_cast<char>(std::tolower(kUnits[step])));
    const auto ends_in = [&](const char* rest) { return Spells(unit, letter + rest); };
    if (!ends_in("") && (step == 0 || !(ends_in("b") || ends_in("i") || ends_in("ib")))) continue;
    text = text.substr(0, text.find_last_not_of(' ', text.size() - unit.size() - 1) + 1);
    return 10 * step;
  }
  return 0;
}

/// 3 MiB is {3, 2}.
std::pair<std::size_t, std::size_t> InLargestUnit(std::size_t bytes) {
  std::size_t step = 0;
  for (; step + 1 < kUnits.size() && bytes != 0 && bytes % 1024 == 0; ++step) bytes /= 1024;
  return {bytes, step};
}

std::string SizeAsCode(std::size_t bytes) {
  const auto [count, step] = InLargestUnit(bytes);
  return step == 0 ? std::to_string(count) : fmt::format("std::size_t{{{}}} << {}", count, 10 * step);
}

std::string SizeAsEntry(std::size_t bytes) { return bytes == kNoLimit ? "none" : FormatSize(bytes); }

void ApplyWord(std::string_view word, Config& config) {
  if (word.substr(0, 4) == "cap=") {
    config.max_cached_bytes = ParseSize(word.substr(4));
  } else if (config.heap) {
    throw std::runtime_error(Quoted(word) + " is not cap=BYTES, the heap's only setting");
  } else if (word == "fine") {
    config.fine_classes = true;
  } else if (word.substr(0, 6) == "exact=") {
    config.exact_above = ParseSize(word.substr(6));
  } else {
    throw std::runtime_error(Quoted(word) + " is not fine, exact=BYTES or cap=BYTES");
  }
}

Config Heap() {
  Config config;
  config.heap = true;
  return config;
}

Config Powers(const std::vector<std::string_view>& words) {
  if (words.size() < 3 || std::find(words.begin(), words.end(), "heap") != words.end()) {
    throw std::runtime_error("it must begin GROWTH,MIN_BIN,MAX_BIN, or be heap[,cap=BYTES]");
  }
  const auto number = [&](std::size_t index) {
    const std::size_t value = ParseSize(words[index]);
    if (value > UINT_MAX) throw std::runtime_error(Quoted(words[index]) + " is not a usable number");
    return static_cast<unsigned>(value);
  };
  return {number(0), number(1), number(2)};
}

}  // namespace

std::size_t ParseSize(std::string_view text) {
  std::string_view number = text;
  const std::size_t shift = TakeUnit(number);
  const std::size_t point = std::min(number.find('.'), number.size());
  const std::optional<std::uint64_t> whole = Whole(number.substr(0, point));
  // Not three decimals, since "1.024G" may be a thousand and twenty-four.
  const std::string decimals(number.substr(std::min(point + 1, number.size())));
  const std::optional<std::uint64_t> hundredths = Whole((decimals + "00").substr(0, 2));
  if (!whole || !hundredths || decimals.size() > (shift != 0 ? 2 : 0) || *whole > kNoLimit >> shift) {
    throw std::runtime_error(Quoted(text) + " is not a usable number");
  }
  return (*whole << shift) + ((*hundredths << shift) / 100);
}

std::string FormatSize(std::size_t bytes) {
  const auto [count, step] = InLargestUnit(bytes);
  return step == 0 ? std::to_string(count) : std::to_string(count) + kUnits[step];
}

Config ParseBins(const std::string& text) try {
  std::vector<std::string_view> words;
  SplitCells(text, ',', words);
  Config config = words.front() == "heap" ? Heap() : Powers(words);
  for (std::size_t index = config.heap ? 1 : 3; index < words.size(); ++index) ApplyWord(words[index], config);
  if (const char* problem = subjects::FindProblem(config)) throw std::runtime_error(problem);
  return config;
} catch (const std::runtime_error& error) {
  throw std::runtime_error(fmt::format("--bins {}: {}", text, error.what()));
}

std::string FormatBins(const Config& config) {
  std::string text = config.heap ? "heap" : fmt::format("{},{},{}", config.bin_growth, config.min_bin, config.max_bin);
  if (config.fine_classes) text += ",fine";
  if (config.exact_above != kNoLimit) text += ",exact=" + FormatSize(config.exact_above);
  if (config.max_cached_bytes != kNoLimit) text += ",cap=" + FormatSize(config.max_cached_bytes);
  return text;
}

std::vector<Config> DefaultBins(std::uint64_t largest_request) {
  Config powers;
  while ((std::uint64_t{1} << powers.max_bin) < largest_request) ++powers.max_bin;
  std::vector<Config> bins{Heap(), powers, powers, powers};
  bins[2].fine_classes = true;
  bins[3].exact_above = std::size_t{1} << 20U;
  return bins;
}

bool IsExact(const Config& config, std::uint64_t request) {
  if (request > config.exact_above) return true;
  // Divides the request, rounding up, since the top bin's size may not fit a word.
  for (unsigned bin = 0; bin < config.max_bin && request > 1; ++bin) request = ((request - 1) / config.bin_growth) + 1;
  return request > 1;
}

std::string FormatAsCode(const Config& config, Memory memory) {
  const char* prefix = KindOf(memory).variable;
  std::string code = fmt::format("caching_allocator::Options {}_options{};\n", prefix,
                                 config.heap ? " = caching_allocator::HeapOptions()" : "");
  const auto set = [&](const char* field, const auto& value) {
    code += fmt::format("{}_options.{} = {};\n", prefix, field, value);
  };
  if (!config.heap) {
    set("bin_growth", config.bin_growth);
    set("min_bin", config.min_bin);
    set("max_bin", config.max_bin);
  }
  if (config.fine_classes) set("fine_classes", true);
  if (config.exact_above != kNoLimit) set("exact_above", SizeAsCode(config.exact_above));
  if (config.max_cached_bytes != kNoLimit) set("max_cached_bytes", SizeAsCode(config.max_cached_bytes));
  return code + fmt::format("caching_allocator::{0} {1}_allocator({1}_options);\n", KindOf(memory).class_name, prefix);
}

std::string FormatAsEntries(const Config& config, Memory memory) {
  std::string entries;
  const auto set = [&](const char* field, const auto& value) {
    entries += fmt::format("{}{}.{}={}", entries.empty() ? "" : ",", KindOf(memory).name, field, value);
  };
  set("heap", config.heap ? 1 : 0);
  if (!config.heap) {
    set("bin_growth", config.bin_growth);
    set("min_bin", config.min_bin);
    set("max_bin", config.max_bin);
    set("fine_classes", config.fine_classes ? 1 : 0);
    set("exact_above", SizeAsEntry(config.exact_above));
  }
  set("max_cached_bytes", SizeAsEntry(config.max_cached_bytes));
  set("max_cached_fraction", 1);
  if (config.max_cached_bytes != kNoLimit) set("evict_oldest", 0);
  return entries;
}

}  // namespace replay
