#include "stress/harness/cli/json.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "stress/common/program.hpp"
#include "stress/harness/trial/scenario.hpp"

namespace stress {
namespace {

using Json = nlohmann::ordered_json;

/// What a crashing process prints need not be UTF-8.
std::string Dump(const Json& json) { return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"; }

template <typename Enum, typename Names>
Enum Named(const Names& names, const std::string& name) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) throw std::invalid_argument(name);
  return static_cast<Enum>(found - names.begin());
}

Json ToJson(const harness::RuntimeInfo& runtime) {
  Json gpus = Json::array();
  for (const auto& [name, uuid] : runtime.hardware.gpus) gpus.push_back({{"name", name}, {"uuid", uuid}});
  return {{"kind", ToString(runtime.kind)},
          {"devices", runtime.devices},
          {"physical_gpus", runtime.physical_gpus},
          {"description", runtime.description},
          {"driver_version", runtime.hardware.driver_version},
          {"driver_cuda", runtime.hardware.driver_cuda},
          {"gpus", gpus}};
}

harness::RuntimeInfo ToRuntime(const Json& json) {
  harness::Hardware hardware{json.at("driver_version"), json.at("driver_cuda"), {}};
  for (const Json& gpu : json.at("gpus")) hardware.gpus.push_back({gpu.at("name"), gpu.at("uuid")});
  return {Named<harness::RuntimeKind>(kRuntimeNames, json.at("kind")), json.at("devices"), json.at("physical_gpus"),
          json.at("description"), hardware};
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
          {"shared_handle", finding.shared_handle},
          {"history", finding.history},
          {"output", finding.output}};
}

Finding ToFinding(const Json& json) {
  Finding finding(json.at("kind"), json.at("message"));
  if (!json.at("block").is_null()) finding.block = std::stoull(json.at("block").get<std::string>(), nullptr, 16);
  for (const Json& party : json.at("parties")) {
    finding.parties.push_back({party.at("thread"), party.at("stream"), party.at("device")});
  }
  json.at("shared_handle").get_to(finding.shared_handle);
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
  if (result.outcome.finding) json["finding"]["diagnosis"] = nullptr;
  if (const Diagnosis* diagnosis = result.diagnosis) {
    json["finding"]["diagnosis"] = {
        {"fault", diagnosis->fault}, {"description", diagnosis->description}, {"cure", diagnosis->cure}};
  }
  return json;
}

Json ToJson(const Migrations& migrations) {
  Json json = Json::array();
  for (const auto& [pair, count] : migrations)
    json.push_back({{"from", pair.first}, {"to", pair.second}, {"count", count}});
  return json;
}

Json SettingsOf(const Run& run) {
  const TrialSpec& spec = run.common;
  return {{"runtime", ToString(spec.runtime.kind)},
          {"budget", run.budget ? Json(*run.budget) : Json()},
          {"seed", spec.seed},
          {"seconds", spec.seconds},
          {"jitter", spec.jitter},
          {"attach", spec.attach},
          {"heap", spec.heap},
          {"decay_ms", spec.decay_ms ? Json(*spec.decay_ms) : Json()},
          {"wait_in_stream", spec.wait_in_stream},
          {"inject_faults", spec.fault_rate}};
}

}  // namespace

std::string FormatOutcome(const Outcome& outcome) {
  Json json = ToJson(outcome);
  json["runtime"] = ToJson(outcome.runtime);
  json["migrations"] = ToJson(outcome.migrations);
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
  for (const Json& pair : json.at("migrations")) {
    pair.at("count").get_to(outcome.migrations[{pair.at("from").get<int>(), pair.at("to").get<int>()}]);
  }
  outcome.runtime = ToRuntime(json.at("runtime"));
  return outcome;
} catch (const std::exception&) {
  return std::nullopt;
}

std::string FormatReport(const Run& run) {
  Json summary = {{"planned", run.planned}};
  for (std::size_t verdict = 0; verdict < kTrialVerdicts; ++verdict) {
    summary[kVerdictNames[verdict]] = run.tally[static_cast<Verdict>(verdict)];
  }
  Json trials = Json::array();
  for (const TrialResult& result : run.results) trials.push_back(ToJson(result));
  Json skipped = Json::array();
  for (const auto& [scenario, reason] : run.skipped) skipped.push_back({{"scenario", scenario}, {"reason", reason}});
  Json left_out = Json::array();
  for (const TrialSpec& spec : run.LeftOut()) {
    left_out.push_back({{"scenario", std::string(spec.scenario->name)}, {"threads", spec.threads}});
  }

  const subjects::Subject& subject = *run.common.subject;
  return Dump({{"format_version", kReportFormat},
               {"program_version", ProgramVersion()},
               {"verdict", ToString(run.verdict())},
               {"error", run.error.empty() ? Json() : Json(run.error)},
               {"interrupted", run.interrupted},
               {"started", FormatTimestamp(run.started)},
               {"ended", run.ended ? Json(FormatTimestamp(*run.ended)) : Json()},
               {"host", run.rank.host},
               {"rank", run.rank.number},
               {"runtime", ToJson(run.runtime)},
               {"allocator", {{"name", subject.name}, {"description", subject.summary}}},
               {"settings", SettingsOf(run)},
               {"summary", summary},
               {"skipped", skipped},
               {"left_out", left_out},
               {"pinned_migrations", ToJson(run.MigrationsOfEveryPair())},
               {"trials", trials}});
}

}  // namespace stress
