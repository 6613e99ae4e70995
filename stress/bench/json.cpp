#include <nlohmann/json.hpp>
#include <stdexcept>
#include <system_error>

#include "stress/bench/results.hpp"
#include "stress/common/json_report.hpp"
#include "stress/common/text.hpp"

namespace bench {

namespace {

/// Writes each key, but leaves out what is optional and empty.
struct Writer {
  nlohmann::json& json;

  template <typename Value>
  void Required(const char* key, const Value& value) const {
    json[key] = value;
  }
  template <typename List>
  void Optional(const char* key, const List& list) const {
    if (!list.empty()) Required(key, list);
  }
  template <typename Value>
  void Optional(const char* key, const std::optional<Value>& value) const {
    if (value) Required(key, *value);
  }
};

struct Reader {
  const nlohmann::json& json;

  template <typename Value>
  void Required(const char* key, Value& value) const {
    json.at(key).get_to(value);
  }
  template <typename List>
  void Optional(const char* key, List& list) const {
    if (json.contains(key)) Required(key, list);
  }
  template <typename Value>
  void Optional(const char* key, std::optional<Value>& value) const {
    if (json.contains(key)) Required(key, value.emplace());
  }
};

template <typename MaybeConstMeasurement, typename Visitor>
void VisitMeasurement(MaybeConstMeasurement& row, const Visitor& visitor) {
  visitor.Required("subject", row.subject);
  visitor.Required("rates", row.rates);
  visitor.Required("median", row.median);
  visitor.Required("spread", row.spread);
  visitor.Required("p50_ns", row.p50_ns);
  visitor.Required("p99_ns", row.p99_ns);
  visitor.Required("peak_bytes", row.peak_bytes);
  visitor.Optional("cpu_ns", row.cpu_ns);
  visitor.Optional("waiting_cpu_ns", row.waiting_cpu_ns);
  visitor.Optional("p999_ns", row.p999_ns);
  visitor.Optional("longest_warm_ns", row.longest_warm_ns);
  visitor.Optional("longest_ns", row.longest_ns);
  visitor.Optional("peak_requested_bytes", row.peak_requested_bytes);
  visitor.Optional("own_stream_share", row.own_stream_share);
}

}  // namespace

void to_json(nlohmann::json& json, const Measurement& row) { VisitMeasurement(row, Writer{json}); }
void from_json(const nlohmann::json& json, Measurement& row) { VisitMeasurement(row, Reader{json}); }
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
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Runs<Readings>, subject, runs)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ProbeCase, workload, subjects)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Results, runtime, cpus, cases, median_pixel_event, live_blocks, churn)

namespace {

constexpr int kFormatVersion = 1;

template <typename MaybeConstResults, typename Visitor>
void VisitOptionalParts(MaybeConstResults& results, const Visitor& visitor) {
  visitor.Optional("layer_ns_per_call", results.layer_ns_per_call);
  visitor.Optional("many_streams", results.many_streams);
  visitor.Optional("sequences", results.sequences);
  visitor.Optional("pinned_miss", results.pinned_miss);
  visitor.Optional("probes", results.probes);
}

/// Tables compare each of these with each other.
template <typename List>
void RequireFew(const List& list, const char* what) {
  constexpr std::size_t kMost = 100;
  if (list.size() > kMost) {
    throw std::runtime_error("it is past a report's limit of " + std::to_string(kMost) + " " + what);
  }
}

template <typename Run>
void RequireRuns(const std::vector<Runs<Run>>& rows) {
  RequireFew(rows, "allocators in a case");
  for (const Runs<Run>& row : rows) {
    if (row.runs.empty()) throw std::runtime_error(row.subject + " has no runs");
  }
}

/// Every string and every key.
void MakePrintable(nlohmann::json& json) {
  if (json.is_string()) json = stress::Printable(json.get_ref<const std::string&>());
  if (!json.is_structured()) return;
  for (nlohmann::json& member : json) MakePrintable(member);
  if (!json.is_object()) return;
  nlohmann::json renamed = nlohmann::json::object();
  for (const auto& member : json.items()) renamed[stress::Printable(member.key())] = std::move(member.value());
  json = std::move(renamed);
}

Results ToResults(nlohmann::json json) {
  if (json.contains("trials")) throw std::runtime_error("it is a report of allocator-stress");
  if (const auto version = json.at("format_version").get<double>(); version != kFormatVersion) {
    throw std::runtime_error("format_version is " + json.at("format_version").dump() +
                             ", and this program reads only " + std::to_string(kFormatVersion));
  }
  MakePrintable(json);
  auto results = json.get<Results>();
  VisitOptionalParts(results, Reader{json});
  for (const Case& one : results.cases) RequireFew(one.subjects, "allocators in a case");
  RequireFew(results.sequences, "cases of fixed work");
  for (const SequenceCase& one : results.sequences) RequireRuns(one.subjects);
  RequireRuns(results.pinned_miss);
  for (const ProbeCase& one : results.probes) RequireRuns(one.subjects);
  return results;
}

}  // namespace

std::string FormatJson(const Results& results) {
  nlohmann::json json = results;
  json["format_version"] = kFormatVersion;
  VisitOptionalParts(results, Writer{json});
  return json.dump(1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

Results ReadResults(const std::string& file) try {
  return ToResults(stress::ReadJsonReport(file));
} catch (const std::bad_alloc&) {
  throw;
} catch (const std::system_error& error) {
  throw std::runtime_error(file + ": " + error.what());
} catch (const std::exception& error) {
  throw std::runtime_error(file + ": not a report that allocator-bench can read: " + error.what());
}

}  // namespace bench
