#include <nlohmann/json.hpp>
#include <stdexcept>

#include "stress/bench/results.hpp"

namespace bench {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Measurement, subject, rates, median, spread, p50_ns, p99_ns, peak_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Case, workload, memory, unit, threads, window_seconds, subjects)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(EventBytes, subject, requested_bytes, block_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LiveBlocksCost, subject, live_blocks, pair_ns, random_pair_ns,
                                   bookkeeping_bytes_per_block)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ChurnCost, subject, threads_so_far, pair_ns, bookkeeping_bytes, held_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StreamsCost, subject, streams, flush_ms, destroy_ms, traded_pair_ns,
                                   beside_quiet_pair_ns)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SequenceRun, ms, peak_requested_bytes, peak_reserved_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SequenceCost, subject, runs)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SequenceCase, workload, memory, threads, subjects)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MissRun, miss_ms, longest_record_ms)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MissCost, subject, runs)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Results, runtime, cpus, cases, median_pixel_event, live_blocks, churn)

namespace {

constexpr int kFormatVersion = 1;
constexpr const char* kLayerKey = "layer_ns_per_call";

/// The lists that a report may lack, with their keys.
template <typename MaybeConstResults, typename Visit>
void ForEachOptionalList(MaybeConstResults& results, Visit visit) {
  visit("many_streams", results.many_streams);
  visit("sequences", results.sequences);
  visit("pinned_miss", results.pinned_miss);
}

template <typename Run>
void RequireRuns(const std::vector<Runs<Run>>& rows) {
  for (const Runs<Run>& row : rows) {
    if (row.runs.empty()) throw std::runtime_error(row.subject + " has no runs");
  }
}

}  // namespace

std::string FormatJson(const Results& results) {
  nlohmann::json json = results;
  json["format_version"] = kFormatVersion;
  if (results.layer_ns_per_call) json[kLayerKey] = *results.layer_ns_per_call;
  ForEachOptionalList(results, [&json](const char* key, const auto& list) {
    if (!list.empty()) json[key] = list;
  });
  return json.dump(1) + "\n";
}

Results ParseJson(const std::string& text) try {
  const auto json = nlohmann::json::parse(text);
  if (const auto& version = json.at("format_version"); version != kFormatVersion) {
    throw std::runtime_error("format_version is " + version.dump() + ", and this program reads only " +
                             std::to_string(kFormatVersion));
  }
  auto results = json.get<Results>();
  if (json.contains(kLayerKey)) results.layer_ns_per_call = json.at(kLayerKey).get<double>();
  ForEachOptionalList(results, [&json](const char* key, auto& list) {
    if (json.contains(key)) json.at(key).get_to(list);
  });
  for (const SequenceCase& one : results.sequences) RequireRuns(one.subjects);
  RequireRuns(results.pinned_miss);
  return results;
} catch (const nlohmann::json::exception& error) {
  throw std::runtime_error(std::string("not a report of allocator-bench: ") + error.what());
}

}  // namespace bench
