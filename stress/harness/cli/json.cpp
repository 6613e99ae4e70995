#include "stress/harness/cli/json.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "stress/harness/trial/scenario.hpp"

namespace stress {
namespace {

using Json = nlohmann::ordered_json;

// Raise it when a field goes or changes its meaning; a new field needs no new version.
constexpr int kFormatVersion = 1;

/// What a crashing process prints need not be UTF-8.
std::string Dump(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"; }

template <typename Enum, typename Names>
Enum Named(const Names& names, const std::string& name) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) throw std::invalid_argument(name);
  return static_cast<Enum>(found - names.begin());
}

Json ToJson(const harness::RuntimeInfo& runtime) {
  return {{"kind", ToString(runtime.kind)},
          {"devices", runtime.devices},
          {"physical_gpus", runtime.physical_gpus},
          {"description", runtime.description}};
}

Json ToJson(const Finding& finding) {
  Json parties = Json::array();
  for (const Party& party : finding.parties) {
    parties.push_back({{"thread", party.thread}, {"stream", party.stream}, {"device", party.device}});
  }
  return {{"kind", finding.kind},
          {"message", finding.message},
          {"block", finding.block == 0 ? Json() : Json(fmt::format("{:#x}", finding.block))},
          {"parties", parties},
          {"history", finding.history},
          {"output", finding.output}};
}

Finding ToFinding(const Json& json) {
  Finding finding(json.at("kind"), json.at("message"));
  if (!json.at("block").is_null()) finding.block = std::stoull(json.at("block").get<std::string>(), nullptr, 16);
  for (const Json& party : json.at("parties")) {
    finding.parties.push_back({party.at("thread"), party.at("stream"), party.at("device")});
  }
  json.at("history").get_to(finding.history);
  json.at("output").get_to(finding.output);
  return finding;
}

Json ToJson(const std::vector<Footprint>& footprints) {
  Json json = Json::array();
  for (const auto& [memory, streams, calls, block_bytes, in_flight, reserved] : footprints) {
    json.push_back({{"memory", memory},
                    {"streams", streams},
                    {"calls", calls},
                    {"block_bytes", block_bytes},
                    {"blocks_in_flight", in_flight},
                    {"blocks_reserved", reserved}});
  }
  return json;
}

Footprint ToFootprint(const Json& json) {
  return {json.at("memory"),      json.at("streams"),          json.at("calls"),
          json.at("block_bytes"), json.at("blocks_in_flight"), json.at("blocks_reserved")};
}

Json ToJson(const Outcome& outcome) {
  Json counts;
  for (std::size_t count = 0; count < kCountNames.size(); ++count) counts[kCountNames[count]] = outcome.counts[count];
  return {{"verdict", ToString(outcome.verdict)},
          {"reason", outcome.reason},
          {"seconds", outcome.seconds},
          {"counts", counts},
          {"footprints", ToJson(outcome.footprints)},
          {"finding", outcome.finding ? ToJson(*outcome.finding) : Json()}};
}

Json ToJson(const TrialResult& result) {
  Json json = {{"scenario", std::string(result.spec.scenario->name)},
               {"threads", result.spec.threads},
               {"streams", result.spec.streams},
               {"seed", result.spec.seed},
               {"rerun", result.rerun}};
  json.update(ToJson(result.outcome));
  return json;
}

}  // namespace

std::string FormatOutcome(const Outcome& outcome) {
  Json json = ToJson(outcome);
  json["runtime"] = ToJson(outcome.runtime);
  return Dump(json);
}

std::optional<Outcome> ParseOutcome(const std::string& text) try {
  const Json json = Json::parse(text);
  Outcome outcome;
  outcome.verdict = Named<Verdict>(kVerdictNames, json.at("verdict"));
  json.at("reason").get_to(outcome.reason);
  json.at("seconds").get_to(outcome.seconds);
  for (std::size_t count = 0; count < kCountNames.size(); ++count) {
    json.at("counts").at(kCountNames[count]).get_to(outcome.counts[count]);
  }
  for (const Json& footprint : json.at("footprints")) outcome.footprints.push_back(ToFootprint(footprint));
  if (!json.at("finding").is_null()) outcome.finding = ToFinding(json.at("finding"));
  const Json& runtime = json.at("runtime");
  outcome.runtime = {Named<harness::RuntimeKind>(kRuntimeNames, runtime.at("kind")), runtime.at("devices"),
                     runtime.at("physical_gpus"), runtime.at("description")};
  return outcome;
} catch (const std::exception&) {
  return std::nullopt;
}

std::string FormatReport(const Run& run) {
  Json summary = {{"planned", run.planned}};
  for (std::size_t verdict = 0; verdict < kVerdictNames.size(); ++verdict) {
    summary[kVerdictNames[verdict]] = run.tally[static_cast<Verdict>(verdict)];
  }
  Json trials = Json::array();
  for (const TrialResult& result : run.results) trials.push_back(ToJson(result));
  Json skipped = Json::array();
  for (const auto& [scenario, reason] : run.skipped) skipped.push_back({{"scenario", scenario}, {"reason", reason}});

  const TrialSpec& spec = run.common;
  return Dump({{"format_version", kFormatVersion},
               {"verdict", ToString(run.verdict())},
               {"interrupted", run.interrupted},
               {"host", run.rank.host},
               {"rank", run.rank.number},
               {"runtime", ToJson(run.runtime)},
               {"allocator", {{"name", spec.subject->name}, {"description", spec.subject->summary}}},
               {"settings",
                {{"seed", spec.seed},
                 {"seconds", spec.seconds},
                 {"jitter", spec.jitter},
                 {"attach", spec.attach},
                 {"heap", spec.heap},
                 {"wait_in_stream", spec.wait_in_stream},
                 {"inject_faults", spec.fault_rate}}},
               {"summary", summary},
               {"skipped", skipped},
               {"trials", trials}});
}

}  // namespace stress
