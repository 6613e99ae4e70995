#include "stress/replay/bins.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <climits>
#include <stdexcept>
#include <string_view>

#include "caching_allocator/options.hpp"
#include "stress/common/flag_values.hpp"
#include "stress/replay/cells.hpp"
#include "stress/subjects/hardened.hpp"

namespace replay {
namespace {

using caching_allocator::kNoLimit;
using stress::FormatSize;

std::string SizeAsCode(std::size_t bytes) {
  unsigned shift = 0;
  for (; shift < 40 && bytes != 0 && bytes % 1024 == 0; shift += 10) bytes /= 1024;
  return shift == 0 ? std::to_string(bytes) : fmt::format("std::size_t{{{}}} << {}", bytes, shift);
}

void ApplyWord(std::string_view word, Config& config) {
  if (word.substr(0, 4) == "cap=") {
    config.max_cached_bytes = stress::SizeInRange("cap", word.substr(4), 0, kNoLimit);
  } else if (config.heap) {
    throw std::runtime_error(Quoted(word) + " is not cap=BYTES, the heap's only setting");
  } else if (word == "fine") {
    config.fine_classes = true;
  } else if (word.substr(0, 6) == "exact=") {
    config.exact_above = stress::SizeInRange("exact", word.substr(6), 0, kNoLimit);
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
  const auto number = [](const char* name, std::string_view word) {
    return stress::NumberInRange(name, word, 0U, UINT_MAX);
  };
  return {number("GROWTH", words[0]), number("MIN_BIN", words[1]), number("MAX_BIN", words[2])};
}

}  // namespace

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
    set("exact_above", FormatSize(config.exact_above));
  }
  set("max_cached_bytes", FormatSize(config.max_cached_bytes));
  set("max_cached_fraction", 1);
  if (config.max_cached_bytes != kNoLimit) set("evict_oldest", 0);
  return entries;
}

}  // namespace replay
