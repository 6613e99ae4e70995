// Lets the environment change the settings of a program that is already built. See docs/environment.md.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "../../options.hpp"
#include "../gpu/memory_kind.hpp"
#include "log.hpp"
#include "option_values.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

struct OptionField {
  std::string_view name;
  bool (*assign)(Options&, std::string_view value);  // False, and no change, for a bad value.
  const char* rule;
};

template <auto kMember, auto kParse>
[[gnu::cold]] bool AssignOption(Options& options, std::string_view text) {
  const auto value = kParse(text);
  if (value) options.*kMember = *value;
  return value.has_value();
}

// Null if Options has no plain field of this name.
[[gnu::cold]] inline const OptionField* FindOptionField(std::string_view name) {
  constexpr const char* kSwitch = "the value must be 1 or 0";
  constexpr const char* kCount = "the value must be a whole number";
  constexpr const char* kSize = "the value must be a size, such as 4096, 64K or 1.5G, or none";
  static constexpr OptionField kFields[] = {
      {"bin_growth", AssignOption<&Options::bin_growth, ParseCount>, kCount},
      {"min_bin", AssignOption<&Options::min_bin, ParseCount>, kCount},
      {"max_bin", AssignOption<&Options::max_bin, ParseTopBin>, "the value must be a whole number, or none"},
      {"fine_classes", AssignOption<&Options::fine_classes, ParseSwitch>, kSwitch},
      {"exact_above", AssignOption<&Options::exact_above, ParseSize>, kSize},
      {"max_cached_bytes", AssignOption<&Options::max_cached_bytes, ParseSize>, kSize},
      {"max_cached_fraction", AssignOption<&Options::max_cached_fraction, ParseFraction>,
       "the value must be between 0 and 1, such as 0.8"},
      {"evict_oldest", AssignOption<&Options::evict_oldest, ParseSwitch>, kSwitch},
      {"max_total_bytes", AssignOption<&Options::max_total_bytes, ParseHardLimit>,
       "the value must be a size above 0, such as 512M or 1.5G, or none"},
      {"wait_for_pending", AssignOption<&Options::wait_for_pending, ParseSwitch>, kSwitch},
      {"pinned_flags", AssignOption<&Options::pinned_flags, ParseCount>, kCount},
      {"skip_cleanup", AssignOption<&Options::skip_cleanup, ParseSwitch>, kSwitch},
      {"debug", AssignOption<&Options::debug, ParseSwitch>, kSwitch},
      {"no_cache", AssignOption<&Options::no_cache, ParseSwitch>, kSwitch},
      {"poison", AssignOption<&Options::poison, ParseSwitch>, kSwitch},
      {"report_leaks", AssignOption<&Options::report_leaks, ParseSwitch>, kSwitch},
      {"trace_file", AssignOption<&Options::trace_file, ParsePath>, "the value must be a path"},
      {"heap", AssignOption<&Options::heap, ParseSwitch>, kSwitch},
      {"track_peaks", AssignOption<&Options::track_peaks, ParseSwitch>, kSwitch},
      {"fraction_of_free", AssignOption<&Options::fraction_of_free, ParseSwitch>, kSwitch},
      {"wait_in_stream", AssignOption<&Options::wait_in_stream, ParseSwitch>, kSwitch},
  };
  for (const OptionField& field : kFields) {
    if (field.name == name) return &field;
  }
  return nullptr;
}

// One entry of CACHING_ALLOCATOR_OPTIONS: [MEMORY.]NAME=VALUE. It points into the text that it was made from.
class OptionEntry {
 public:
  [[gnu::cold]] explicit OptionEntry(std::string_view text) : text_(Unwrapped(text)) {
    const std::size_t equals = text_.find('=');
    if (equals == std::string_view::npos) return;
    const std::string_view name = text_.substr(0, equals);
    const std::size_t dot = name.find('.');
    has_prefix_ = dot != std::string_view::npos;
    if (has_prefix_) prefix_ = InLowerCase(Trimmed(name.substr(0, dot)));
    field_ = FindOptionField(InLowerCase(Trimmed(name.substr(has_prefix_ ? dot + 1 : 0))));
    value_ = Unwrapped(text_.substr(equals + 1));
  }

  [[nodiscard]] std::string_view Text() const { return text_; }
  [[nodiscard]] bool HasPrefix() const { return has_prefix_; }

  // Why no allocator can use it, or null. The methods below need an entry with no mistake.
  [[nodiscard, gnu::cold]] const char* Mistake() const {
    if (text_.find('=') == std::string_view::npos) return "an entry must have the form NAME=VALUE";
    if (has_prefix_ && prefix_ != "device" && prefix_ != "pinned" && prefix_ != "managed") {
      return "the prefix must be device., pinned. or managed.";
    }
    if (field_ == nullptr) return "no option has this name";
    Options scratch;
    if (field_->assign(scratch, value_)) return nullptr;
    return value_.find('=') != std::string_view::npos ? "commas must separate the entries" : field_->rule;
  }

  [[nodiscard]] bool Sets(std::string_view name) const { return field_->name == name; }

  // `memory` is a MemoryKind's name.
  [[nodiscard]] bool IsFor(std::string_view memory) const {
    return has_prefix_ ? memory == prefix_ : memory == "pinned" || !Sets("pinned_flags");
  }

  void ApplyTo(Options& options) const { field_->assign(options, value_); }

 private:
  std::string_view text_;
  bool has_prefix_ = false;
  std::string prefix_;
  const OptionField* field_ = nullptr;
  std::string_view value_;
};

// Says what is wrong with a configuration, or gives null.
using ConfigurationCheck = const char* (*)(const Options&, MemoryKind);

// A program has several allocators, even in several libraries, and should hear of a bad setting once.
__attribute__((visibility("default"))) inline bool IsFirstComplaint(const std::string& setting) {
  static std::mutex mutex;
  // Guarded by mutex. Never destroyed, since allocators may be made during exit.
  static auto* const made = new std::set<std::string>;
  const std::scoped_lock lock(mutex);
  return made->insert(setting).second;
}

// So that a message stays on one line, and shows what is really there.
[[gnu::cold]] inline std::string WithControlsEscaped(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string escaped;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    escaped += byte < ' ' ? std::string{'\\', 'x', kDigits[byte / 16U], kDigits[byte % 16U]} : std::string{letter};
  }
  return escaped;
}

[[gnu::cold]] inline void Ignore(const std::string& setting, const char* reason, const Options& options) {
  if (IsFirstComplaint(setting)) Log(options, "ignoring %.300s: %s", WithControlsEscaped(setting).c_str(), reason);
}

// What CACHING_ALLOCATOR_OPTIONS asks of one allocator.
class Overrides {
 public:
  Overrides(const Options& program, MemoryKind kind, ConfigurationCheck check)
      : program_(program), kind_(kind), check_(check) {}

  [[gnu::cold]] Options Apply(std::string_view list) {
    Read(Unwrapped(list));
    // One entry may need another that comes after it, as min_bin may need a higher max_bin.
    while (AcceptMore()) {
    }
    for (const Candidate& candidate : candidates_) {
      if (candidate.problem != nullptr) Complain(candidate.entry, candidate.problem);
    }
    return Accepted();
  }

 private:
  struct Candidate {
    OptionEntry entry;
    const char* problem = "not tried yet";  // Null once it is accepted.
  };

  // No name begins with a digit. So "1,5G" is one value, and must not be taken for 1.
  static std::size_t EndOfEntry(std::string_view list, std::size_t start) {
    std::size_t comma = list.find(',', start);
    while (comma < list.size() && list.find_first_of("0123456789", comma) == comma + 1)
      comma = list.find(',', comma + 1);
    return std::min(comma, list.size());
  }

  // Later candidates override earlier ones, so those with a prefix go last.
  [[gnu::cold]] void Read(std::string_view list) {
    std::ptrdiff_t unprefixed = 0;
    for (std::size_t start = 0, end = 0; start < list.size(); start = end + 1) {
      end = EndOfEntry(list, start);
      const OptionEntry entry(list.substr(start, end - start));
      if (entry.Text().empty()) continue;
      if (const char* mistake = entry.Mistake()) {
        Complain(entry, mistake);
      } else if (entry.IsFor(kind_.Name())) {
        candidates_.insert(entry.HasPrefix() ? candidates_.end() : candidates_.begin() + unprefixed++, {entry});
      }
    }
  }

  // Accepts each candidate that does not make a good configuration bad. False if there was none.
  [[gnu::cold]] bool AcceptMore() {
    bool accepted = false;
    for (Candidate& candidate : candidates_) {
      if (candidate.problem == nullptr) continue;
      const bool was_good = check_(Accepted(), kind_) == nullptr;
      candidate.problem = nullptr;
      if (was_good) candidate.problem = check_(Accepted(), kind_);
      accepted = accepted || candidate.problem == nullptr;
    }
    return accepted;
  }

  [[nodiscard, gnu::cold]] Options Accepted() const {
    Options options = program_;
    bool has_chosen_cap = program_.max_cached_bytes != Options().max_cached_bytes;
    for (const Candidate& candidate : candidates_) {
      if (candidate.problem != nullptr) continue;
      candidate.entry.ApplyTo(options);
      has_chosen_cap = has_chosen_cap || candidate.entry.Sets("max_cached_bytes");
    }
    // CUB's default cap is smaller than most pages, so a heap under it would map and unmap all the time.
    if (options.heap && !program_.heap && !has_chosen_cap) options.max_cached_bytes = HeapOptions().max_cached_bytes;
    return options;
  }

  [[gnu::cold]] void Complain(const OptionEntry& entry, const char* reason) const {
    Ignore("CACHING_ALLOCATOR_OPTIONS entry \"" + std::string(entry.Text()) + '"', reason, program_);
  }

  const Options& program_;
  const MemoryKind kind_;
  const ConfigurationCheck check_;
  std::vector<Candidate> candidates_;
};

// Null if it is unset or empty.
inline const char* ReadVariable(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr && *text != '\0' ? text : nullptr;
}

[[gnu::cold]] inline void ReadSwitch(const char* name, bool& value, const Options& options) {
  const char* text = ReadVariable(name);
  if (text == nullptr) return;
  const std::optional<bool> parsed = ParseSwitch(Unwrapped(text));
  value = parsed.value_or(value);
  if (!parsed) Ignore(std::string(name) + '=' + text, "the value must be 1 or 0", options);
}

[[gnu::cold]] inline Options WithEnvironment(Options options, MemoryKind kind, ConfigurationCheck check) {
  if (const char* list = ReadVariable("CACHING_ALLOCATOR_OPTIONS"))
    options = Overrides(options, kind, check).Apply(list);
  ReadSwitch("CACHING_ALLOCATOR_DEBUG", options.debug, options);
  ReadSwitch("CACHING_ALLOCATOR_NO_CACHE", options.no_cache, options);
  ReadSwitch("CACHING_ALLOCATOR_POISON", options.poison, options);
  ReadSwitch("CACHING_ALLOCATOR_REPORT_LEAKS", options.report_leaks, options);
  if (const char* trace = ReadVariable("CACHING_ALLOCATOR_TRACE")) options.trace_file = Unwrapped(trace);
  return options;
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
