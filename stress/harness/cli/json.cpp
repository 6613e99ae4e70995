#include "stress/harness/cli/json.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <nlohmann/json.hpp>
#include <system_error>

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

// --- Reading a report, which may be anything.

/// Not Json, which copies its members as it grows, and so needs a stack as deep as the file's nesting.
using Untrusted = nlohmann::json;

/// As Windows PowerShell saves text. Either half of its byte order mark is a byte that UTF-8 never has.
bool StartsAsUtf16(std::FILE* file) {
  const int first = std::ungetc(std::fgetc(file), file);
  return first == 0xFF || first == 0xFE;
}

Untrusted ParseFile(const std::string& name) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(name.c_str(), "rb"), std::fclose);
  const auto cannot_read = [] { return std::system_error(errno, std::generic_category(), "it cannot be read"); };
  if (file == nullptr) throw cannot_read();
  if (StartsAsUtf16(file.get())) throw std::runtime_error("it is in UTF-16, and must be in UTF-8");
  try {
    Untrusted report = Untrusted::parse(file.get());
    // The parser takes a zero byte for the end, and would leave whatever follows unread.
    if (std::feof(file.get()) == 0) throw std::runtime_error("it has a zero byte after its end");
    return report;
  } catch (const Untrusted::parse_error& error) {
    if (std::ferror(file.get()) != 0) throw cannot_read();
    if (std::feof(file.get()) == 0) throw std::runtime_error(fmt::format("it is not JSON, at byte {}", error.byte));
    throw std::runtime_error(error.byte <= 1 ? "it is empty" : "it is cut short");
  } catch (const Untrusted::out_of_range&) {
    throw std::runtime_error("it holds a number that is too large");
  }
}

std::runtime_error BadField(const char* name) {
  return std::runtime_error(fmt::format("its field {} is missing or wrong", name));
}

const Untrusted& Field(const Untrusted& object, const char* name, Untrusted::value_t type) {
  if (!object.contains(name) || object.at(name).type() != type) throw BadField(name);
  return object.at(name);
}

const Untrusted& ObjectAt(const Untrusted& object, const char* name) {
  return Field(object, name, Untrusted::value_t::object);
}
std::string TextAt(const Untrusted& object, const char* name) {
  return Field(object, name, Untrusted::value_t::string);
}
std::uint64_t NumberAt(const Untrusted& object, const char* name) {
  return Field(object, name, Untrusted::value_t::number_unsigned);
}
bool FlagAt(const Untrusted& object, const char* name) { return Field(object, name, Untrusted::value_t::boolean); }

template <typename Enum, typename Names>
Enum NamedAt(const Untrusted& object, const char* name, const Names& names) try {
  return Named<Enum>(names, TextAt(object, name));
} catch (const std::invalid_argument&) {
  throw BadField(name);
}

void CheckFormat(const Untrusted& report) {
  if (report.contains("cases")) throw std::runtime_error("it is a report of allocator-bench");
  if (!report.contains("format_version")) throw std::runtime_error("it is not a report of allocator-stress");
  if (const std::uint64_t version = NumberAt(report, "format_version"); version != kFormatVersion) {
    throw std::runtime_error(fmt::format("it has format {}, and this program reads {}", version, kFormatVersion));
  }
}

std::string DescribeTrial(const Untrusted& trial, Verdict verdict) {
  const std::string where = fmt::format("in {} at {} threads", TextAt(trial, "scenario"), NumberAt(trial, "threads"));
  if (verdict != Verdict::kViolation)
    return fmt::format("{} {}: {}", ToString(verdict), where, TextAt(trial, "reason"));
  const Untrusted& finding = ObjectAt(trial, "finding");
  return fmt::format("{} {}: {}", TextAt(finding, "kind"), where, TextAt(finding, "message"));
}

/// The verdict is not taken on trust: the trials and the summary must bear it out.
void ReadTrials(const Untrusted& report, Digest& digest) {
  const auto claimed = NamedAt<Verdict>(report, "verdict", kVerdictNames);
  for (const Untrusted& trial : Field(report, "trials", Untrusted::value_t::array)) {
    const auto verdict = NamedAt<Verdict>(trial, "verdict", kVerdictNames);
    digest.tally.Add(verdict);
    if (verdict == claimed && verdict != Verdict::kClean && digest.cause.empty()) {
      digest.cause = DescribeTrial(trial, verdict);
    }
  }
  if (claimed == Verdict::kInterrupted) digest.cause = "no trial reached a verdict";

  bool agrees = digest.tally.Worst() == claimed;
  for (std::size_t verdict = 0; verdict < kVerdictNames.size(); ++verdict) {
    agrees &=
        NumberAt(ObjectAt(report, "summary"), kVerdictNames[verdict]) == digest.tally[static_cast<Verdict>(verdict)];
  }
  if (!agrees) throw std::runtime_error("its verdict or summary disagrees with its trials");
}

/// Only a signal or an error ends a run early, and no trial starts before a runtime is chosen.
void CheckPlausible(const Digest& digest, std::size_t trials) {
  if (trials > 0 && digest.runtime == harness::RuntimeKind::kAuto) {
    throw std::runtime_error("it has trials, but names no runtime");
  }
  if (trials < digest.planned && !digest.interrupted && digest.tally[Verdict::kError] == 0) {
    throw std::runtime_error(
        fmt::format("it has {} of {} trials, and no reason to have stopped", trials, digest.planned));
  }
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

Digest ReadReport(const std::string& file) {
  const Untrusted report = ParseFile(file);
  CheckFormat(report);
  Digest digest;
  digest.host = TextAt(report, "host");
  digest.rank = NumberAt(report, "rank");
  digest.runtime = NamedAt<harness::RuntimeKind>(ObjectAt(report, "runtime"), "kind", kRuntimeNames);
  digest.allocator = TextAt(ObjectAt(report, "allocator"), "name");
  const Untrusted& settings = ObjectAt(report, "settings");
  digest.heap = settings.contains("heap") && FlagAt(settings, "heap");  // The field is younger than the format.
  digest.interrupted = FlagAt(report, "interrupted");
  digest.planned = NumberAt(ObjectAt(report, "summary"), "planned");
  ReadTrials(report, digest);
  CheckPlausible(digest, report.at("trials").size());
  return digest;
}

}  // namespace stress
