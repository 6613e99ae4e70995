#include "stress/replay/comparison.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>
#include <stdexcept>

#include "stress/common/cuda.hpp"
#include "stress/replay/bins.hpp"

namespace replay {
namespace {

/// Each costs two context switches in every playback.
constexpr std::uint64_t kMostChangesOfThread = 50'000;

std::vector<Subject> SubjectsFor(Memory memory, std::vector<std::string> names) {
  if (names.empty()) names = {subjects::kHardened, memory == Memory::kDevice ? subjects::kCub : subjects::kSingleLock};
  std::vector<Subject> chosen;
  for (const Subject& subject : subjects::Measured()) {
    if (std::find(names.begin(), names.end(), subject.name) == names.end()) continue;
    if (!subject.unavailable.empty())
      throw std::runtime_error(subject.name + " is unavailable: " + subject.unavailable);
    if (subject.Has(memory)) chosen.push_back(subject);
  }
  return chosen;
}

Section PlayAll(const Script& script, const ComparisonPlan& plan, const std::vector<Config>& bins,
                const PlaySettings& settings) {
  Section section{&script, {}, {}};
  for (const Subject& subject : SubjectsFor(script.memory, plan.subjects)) {
    std::vector<Config> its_bins = bins;
    if (plan.bins.empty() && subject.name != subjects::kHardened) its_bins.push_back(subjects::kCubDefaults);
    for (const Config& config : its_bins) {
      if (subject.has_bins && !subject.extended && !config.FitsCub()) continue;
      section.playbacks.push_back(Play(script, subject, config, settings));
      if (!subject.has_bins) break;
    }
  }
  return section;
}

/// One allocator serves every device, so settings are scored over all of them.
struct Score {
  std::size_t bins = 0;
  std::uint64_t releases = 0;
  std::size_t total_reserved = 0;
  std::size_t most_reserved = 0;

  /// Releases are slow, so those count first. Memory must fall by 2% to justify later, less simple settings.
  [[nodiscard]] bool Beats(const Score& other) const {
    if (releases != other.releases) return releases < other.releases;
    return total_reserved < other.total_reserved - (other.total_reserved / 50);
  }
};

// Hardened, if it was played, comes first in a section: once for each set of bins.
std::optional<Score> ScoreOf(const std::vector<Section*>& sections, std::size_t bins, const Config& config) {
  // With no cap, the heap gives memory back only to take it again where it is needed. Counting that against it would
  // favour bins that release nothing because they keep everything.
  const bool releases_count = !config.heap || config.max_cached_bytes != SIZE_MAX;
  Score score{bins};
  for (const Section* section : sections) {
    if (bins >= section->playbacks.size()) return std::nullopt;
    const Playback& playback = section->playbacks[bins];
    if (playback.subject != subjects::kHardened || !playback.failure.empty()) return std::nullopt;
    if (releases_count) score.releases += playback.releases;
    score.total_reserved += playback.peak.reserved;
    score.most_reserved = std::max(score.most_reserved, playback.peak.reserved);
  }
  return score;
}

/// `gpu_bytes` is SIZE_MAX for portable memory.
Config WithCap(Config config, std::size_t most_reserved, std::size_t gpu_bytes) {
  constexpr std::size_t kMebibyte = std::size_t{1} << 20U;
  if (config.max_cached_bytes == SIZE_MAX) {
    if (config.heap) return config;
    // A trace does not show queued work, which keeps freed blocks busy, so the cap leaves room for as much again.
    config.max_cached_bytes = ((2 * most_reserved) + kMebibyte - 1) / kMebibyte * kMebibyte;
  }
  config.max_cached_bytes = std::min(config.max_cached_bytes, gpu_bytes);
  return config;
}

void Recommend(Memory memory, const std::vector<Config>& bins, Comparison& comparison) {
  std::vector<Section*> sections;
  for (Section& section : comparison.sections) {
    if (section.script->memory == memory) sections.push_back(&section);
  }
  const char* kind = KindOf(memory).name;
  std::optional<Score> best;
  for (std::size_t index = 0; index < bins.size() && !sections.empty(); ++index) {
    const std::optional<Score> score = ScoreOf(sections, index, bins[index]);
    if (score && (!best || score->Beats(*best))) best = score;
  }
  if (!best) {
    if (sections.empty() || sections.front()->playbacks.front().subject != subjects::kHardened) return;
    comparison.remarks.push_back(
        fmt::format("Nothing is recommended for {} memory: hardened ran out of it with each setting.", kind));
    return;
  }
  for (Section* section : sections) section->recommended = best->bins;

  const Config config =
      WithCap(bins[best->bins], best->most_reserved, IsPortable(memory) ? SIZE_MAX : comparison.gpu_bytes);
  if (config.exact_above != SIZE_MAX) {
    comparison.remarks.push_back(fmt::format(
        "Use exact_above for {} memory only if its large buffers keep their sizes. If they may grow, use the heap.",
        kind));
  }
  comparison.code += (comparison.code.empty() ? "" : "\n") + FormatAsCode(config, memory);
  comparison.entries += (comparison.entries.empty() ? "" : ",") + FormatAsEntries(config, memory);
}

}  // namespace

Comparison Compare(const Trace& trace, const ComparisonPlan& plan, const Progress& progress) {
  std::uint64_t largest_request = 0;
  std::uint64_t changes_of_thread = 0;
  for (const Script& script : trace.scripts) {
    largest_request = std::max(largest_request, script.largest_request);
    changes_of_thread += script.changes_of_thread;
  }
  const std::vector<Config> bins = plan.bins.empty() ? DefaultBins(largest_request) : plan.bins;

  Comparison comparison;
  std::size_t unused = 0;
  stress::Require(cudaMemGetInfo(&unused, &comparison.gpu_bytes), "cudaMemGetInfo");
  comparison.kept_threads = plan.keep_threads.value_or(changes_of_thread <= kMostChangesOfThread);
  for (const Script& script : trace.scripts) {
    Section section = PlayAll(script, plan, bins, {comparison.kept_threads, trace.microseconds, progress});
    if (!section.playbacks.empty()) comparison.sections.push_back(std::move(section));
  }
  if (comparison.sections.empty()) throw std::runtime_error("no allocator chosen has that memory and those bins");
  for (const Kind& kind : kKinds) Recommend(kind.memory, bins, comparison);
  return comparison;
}

}  // namespace replay
