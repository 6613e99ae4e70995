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
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Results, runtime, cpus, cases, median_pixel_event, live_blocks, churn)

namespace {

constexpr int kFormatVersion = 1;
constexpr const char* kLayerKey = "layer_ns_per_call";
constexpr const char* kStreamsKey = "many_streams";

}  // namespace

std::string FormatJson(const Results& results) {
  nlohmann::json json = results;
  json["format_version"] = kFormatVersion;
  if (results.layer_ns_per_call) json[kLayerKey] = *results.layer_ns_per_call;
  if (!results.many_streams.empty()) json[kStreamsKey] = results.many_streams;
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
  if (json.contains(kStreamsKey)) json.at(kStreamsKey).get_to(results.many_streams);
  return results;
} catch (const nlohmann::json::exception& error) {
  throw std::runtime_error(std::string("not a report of allocator-bench: ") + error.what());
}

}  // namespace bench
