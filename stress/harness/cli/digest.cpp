#include "stress/harness/cli/digest.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "stress/common/json_report.hpp"
#include "stress/harness/cli/json.hpp"

namespace stress {
namespace {

using Untrusted = nlohmann::json;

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

const Untrusted& ArrayAt(const Untrusted& object, const char* name) {
  return Field(object, name, Untrusted::value_t::array);
}

bool IsSet(const Untrusted& object, const char* name) {
  if (!object.contains(name)) throw BadField(name);
  return !object.at(name).is_null();
}

template <typename Enum, typename Names>
Enum NamedAt(const Untrusted& object, const char* name, const Names& names) {
  const auto found = std::find(names.begin(), names.end(), TextAt(object, name));
  if (found == names.end()) throw BadField(name);
  return static_cast<Enum>(found - names.begin());
}

Timestamp TimeAt(const Untrusted& object, const char* name) {
  const std::optional<Timestamp> time = ParseTimestamp(TextAt(object, name));
  if (!time) throw BadField(name);
  return *time;
}

std::uint64_t FormatOf(const Untrusted& report) {
  if (report.contains("cases")) throw std::runtime_error("it is a report of allocator-bench");
  if (!report.contains("format_version")) throw std::runtime_error("it is not a report of allocator-stress");
  const std::uint64_t version = NumberAt(report, "format_version");
  if (version >= 1 && version <= kReportFormat) return version;
  throw std::runtime_error(fmt::format("it has format {}, and this program reads 1 to {}", version, kReportFormat));
}

std::string CaseOf(const Untrusted& trial) {
  return fmt::format("{} at {} threads", TextAt(trial, "scenario"), NumberAt(trial, "threads"));
}

Verdict VerdictOf(const Untrusted& trial) {
  const auto verdict = NamedAt<Verdict>(trial, "verdict", kVerdictNames);
  if (verdict == Verdict::kUnfinished) throw BadField("verdict");
  return verdict;
}

std::string DescribeTrial(const Untrusted& trial, Verdict verdict) {
  if (verdict != Verdict::kViolation) {
    return fmt::format("{} in {}: {}", ToString(verdict), CaseOf(trial), TextAt(trial, "reason"));
  }
  const Untrusted& finding = ObjectAt(trial, "finding");
  std::string text = fmt::format("{} in {}: {}", TextAt(finding, "kind"), CaseOf(trial), TextAt(finding, "message"));
  if (!finding.contains("diagnosis") || !IsSet(finding, "diagnosis")) return text;
  const Untrusted& diagnosis = ObjectAt(finding, "diagnosis");
  return fmt::format("{}. {} Cure: {}", text, TextAt(diagnosis, "description"), TextAt(diagnosis, "cure"));
}

void ReadFieldsOfFormat2(const Untrusted& report, Digest& digest) {
  const Untrusted& settings = ObjectAt(report, "settings");
  digest.fell_back = digest.runtime == harness::RuntimeKind::kSimulated && TextAt(settings, "runtime") != "simulated";
  digest.standing.finished = IsSet(report, "ended");
  digest.standing.failed = IsSet(report, "error");
  digest.standing.has_budget = IsSet(settings, "budget");
  digest.standing.left_out = ArrayAt(report, "left_out").size();
  digest.time = TimeAt(report, digest.standing.finished ? "ended" : "started");
  for (const Untrusted& pair : ArrayAt(report, "pinned_migrations")) {
    if (NumberAt(pair, "count") == 0) digest.idle_pairs.emplace_back(NumberAt(pair, "from"), NumberAt(pair, "to"));
  }
}

/// The verdict is not taken on trust: the trials and the summary must bear it out.
void CheckVerdict(const Untrusted& report, const Standing& standing) {
  bool agrees = standing.verdict() == NamedAt<Verdict>(report, "verdict", kVerdictNames);
  for (std::size_t verdict = 0; verdict < kTrialVerdicts; ++verdict) {
    agrees &=
        NumberAt(ObjectAt(report, "summary"), kVerdictNames[verdict]) == standing.tally[static_cast<Verdict>(verdict)];
  }
  if (!agrees) throw std::runtime_error("its verdict or summary disagrees with its trials");
}

/// Only a signal or an error ends a run early, and no trial starts before a runtime is chosen.
void CheckPlausible(const Digest& digest, std::size_t trials) {
  if (trials > 0 && digest.runtime == harness::RuntimeKind::kAuto) {
    throw std::runtime_error("it has trials, but names no runtime");
  }
  const Standing& standing = digest.standing;
  const bool has_reason =
      standing.interrupted || !standing.finished || standing.failed || standing.tally[Verdict::kError] > 0;
  if (trials < digest.planned && !has_reason) {
    throw std::runtime_error(
        fmt::format("it has {} of {} trials, and no reason to have stopped", trials, digest.planned));
  }
}

/// Format 1 called a stopped run clean, and does not list its cases. But no case began a second trial before every case
/// had begun its first.
bool StoppedBeforeEveryCaseRan(const Untrusted& trials, std::uint64_t planned) {
  std::map<std::string, bool> judged;
  for (const Untrusted& trial : trials) judged[CaseOf(trial)] |= VerdictOf(trial) != Verdict::kInterrupted;
  const bool all_began = trials.size() >= planned || trials.size() > judged.size();
  return !all_began || std::any_of(judged.begin(), judged.end(), [](const auto& entry) { return !entry.second; });
}

std::string CauseOf(const Untrusted& report, const Digest& digest) {
  const Verdict verdict = digest.standing.verdict();
  const Untrusted& trials = ArrayAt(report, "trials");
  if (verdict == Verdict::kClean) return "";
  if (verdict == Verdict::kUnfinished) {
    return fmt::format("it was killed, or is still running, after {} of {} trials", trials.size(), digest.planned);
  }
  if (verdict == Verdict::kError && digest.standing.failed) return TextAt(report, "error");
  if (verdict != Verdict::kInterrupted) {
    const auto has_verdict = [&](const Untrusted& trial) { return VerdictOf(trial) == verdict; };
    return DescribeTrial(*std::find_if(trials.begin(), trials.end(), has_verdict), verdict);
  }
  const std::size_t clean = digest.standing.tally[Verdict::kClean];
  if (clean == 0) return "no trial reached a verdict";
  return fmt::format("it was stopped after {} of {} trials, before every case had run", clean, digest.planned);
}

}  // namespace

Digest ReadReport(const std::string& file) {
  const Untrusted report = ReadJsonReport(file);
  const std::uint64_t format = FormatOf(report);
  Digest digest;
  digest.host = TextAt(report, "host");
  digest.rank = NumberAt(report, "rank");
  digest.runtime = NamedAt<harness::RuntimeKind>(ObjectAt(report, "runtime"), "kind", kRuntimeNames);
  digest.allocator = TextAt(ObjectAt(report, "allocator"), "name");
  const Untrusted& settings = ObjectAt(report, "settings");
  digest.heap = settings.contains("heap") && FlagAt(settings, "heap");  // The field is younger than format 1.
  digest.planned = NumberAt(ObjectAt(report, "summary"), "planned");
  digest.standing.interrupted = FlagAt(report, "interrupted");
  if (format >= 2) ReadFieldsOfFormat2(report, digest);
  const Untrusted& trials = ArrayAt(report, "trials");
  for (const Untrusted& trial : trials) digest.standing.tally.Add(VerdictOf(trial));

  CheckVerdict(report, digest.standing);
  CheckPlausible(digest, trials.size());
  if (format == 1 && StoppedBeforeEveryCaseRan(trials, digest.planned)) digest.standing.left_out = 1;  // At least.
  digest.cause = CauseOf(report, digest);
  return digest;
}

}  // namespace stress
