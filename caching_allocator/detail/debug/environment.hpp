// Lets the environment change the settings of a program that is already built. See docs/reference.md.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "../../options.hpp"
#include "../base/text.hpp"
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
      {"bin_growth", AssignOption<&Options::bin_growth, ParseNumber<unsigned>>, kCount},
      {"min_bin", AssignOption<&Options::min_bin, ParseNumber<unsigned>>, kCount},
      {"max_bin", AssignOption<&Options::max_bin, ParseTopBin>, "the value must be a whole number, or none"},
      {"fine_classes", AssignOption<&Options::fine_classes, ParseSwitch>, kSwitch},
      {"exact_above", AssignOption<&Options::exact_above, ParseSize>, kSize},
      {"max_cached_bytes", AssignOption<&Options::max_cached_bytes, ParseSize>, kSize},
      {"max_cached_fraction", AssignOption<&Options::max_cached_fraction, ParseFraction>,
       "the value must be between 0 and 1, such as 0.8"},
      {"evict_oldest", AssignOption<&Options::evict_oldest, ParseSwitch>, kSwitch},
      {"max_total_bytes", AssignOption<&Options::max_total_bytes, ParseHardLimit>,
       "the value must be a size above 0, such as 512M or 1.5G, or none"},
      {"growth_pause_us", AssignOption<&Options::growth_pause_us, ParseNumber<unsigned>>, kCount},
      {"wait_for_pending", AssignOption<&Options::wait_for_pending, ParseSwitch>, kSwitch},
      {"shared_event_bytes", AssignOption<&Options::shared_event_bytes, ParseSize>, kSize},
      {"pinned_flags", AssignOption<&Options::pinned_flags, ParseNumber<unsigned>>, kCount},
      {"skip_cleanup", AssignOption<&Options::skip_cleanup, ParseSwitch>, kSwitch},
      {"debug", AssignOption<&Options::debug, ParseSwitch>, kSwitch},
      {"no_cache", AssignOption<&Options::no_cache, ParseSwitch>, kSwitch},
      {"poison", AssignOption<&Options::poison, ParseSwitch>, kSwitch},
      {"report_leaks", AssignOption<&Options::report_leaks, ParseSwitch>, kSwitch},
      {"report_out_of_memory", AssignOption<&Options::report_out_of_memory, ParseSwitch>, kSwitch},
      {"call_stacks", AssignOption<&Options::call_stacks, ParseSwitch>, kSwitch},
      {"trace_file", AssignOption<&Options::trace_file, ParsePath>, "the value must be a path"},
      {"heap", AssignOption<&Options::heap, ParseSwitch>, kSwitch},
      {"decay_ms", AssignOption<&Options::decay_ms, ParseTime>, "the value must be a whole number, or never"},
      {"reserve_bytes", AssignOption<&Options::reserve_bytes, ParseSize>, kSize},
      {"segments", AssignOption<&Options::segments, ParseSwitch>, kSwitch},
      {"track_peaks", AssignOption<&Options::track_peaks, ParseSwitch>, kSwitch},
      {"fraction_of_free", AssignOption<&Options::fraction_of_free, ParseSwitch>, kSwitch},
      {"wait_in_stream", AssignOption<&Options::wait_in_stream, ParseSwitch>, kSwitch},
  };
  for (const OptionField& field : kFields) {
    if (field.name == name) return &field;
  }
  return nullptr;
}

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

[[gnu::cold]] inline void Ignore(const std::string& setting, const char* reason, const Options& options) {
  if (IsFirstComplaint(setting)) Log(options, "ignoring %.300s: %s", Printable(setting).c_str(), reason);
}

// One entry of CACHING_ALLOCATOR_OPTIONS: [MEMORY.]NAME=VALUE.
struct OptionEntry {
  std::string_view text;
  std::string memory;  // Empty for all kinds.
  const OptionField* field = nullptr;
  std::string_view value;
  const char* problem = nullptr;  // Why it is not in force.

  [[gnu::cold]] explicit OptionEntry(std::string_view its_text) : text(its_text), problem(Read()) {}

  [[nodiscard]] bool IsFor(MemoryKind kind) const {
    return memory.empty() ? kind.Type() == Memory::kPinned || field->name != "pinned_flags" : memory == kind.Name();
  }

 private:
  const char* Read() {
    const std::size_t equals = text.find('=');
    if (equals == std::string_view::npos) return "an entry must have the form NAME=VALUE";
    std::string_view name = text.substr(0, equals);
    if (const std::size_t dot = name.find('.'); dot != std::string_view::npos) {
      memory = InLowerCase(Trimmed(name.substr(0, dot)));
      name.remove_prefix(dot + 1);
      if (memory != "device" && memory != "pinned" && memory != "managed")
        return "the prefix must be device., pinned. or managed.";
    }
    field = FindOptionField(InLowerCase(Trimmed(name)));
    if (field == nullptr) return "no option has this name";
    value = Unwrapped(text.substr(equals + 1));
    if (Options scratch; field->assign(scratch, value)) return nullptr;
    return value.find('=') != std::string_view::npos ? "commas must separate the entries" : field->rule;
  }
};

[[gnu::cold]] inline void Ignore(const OptionEntry& entry, const Options& options) {
  Ignore("CACHING_ALLOCATOR_OPTIONS entry \"" + std::string(entry.text) + '"', entry.problem, options);
}

// The well-formed entries for this kind of memory.
[[gnu::cold]] inline std::vector<OptionEntry> ReadEntries(std::string_view list, MemoryKind kind,
                                                          const Options& program) {
  std::vector<OptionEntry> entries;
  for (std::size_t start = 0, end = 0; start < list.size(); start = end + 1) {
    // No name begins with a digit. So "1,5G" is one value, and must not be taken for 1.
    end = list.find(',', start);
    while (end < list.size() && list.find_first_of("0123456789", end) == end + 1) end = list.find(',', end + 1);
    end = std::min(end, list.size());
    OptionEntry entry(Unwrapped(list.substr(start, end - start)));
    if (entry.problem != nullptr && !entry.text.empty()) Ignore(entry, program);
    if (entry.problem == nullptr && entry.IsFor(kind)) entries.push_back(std::move(entry));
  }
  return entries;
}

// Applies the entries that have no problem. Those with a prefix go last, and so win.
[[gnu::cold]] inline Options WithEntries(const Options& program, const std::vector<OptionEntry>& entries) {
  Options options = program;
  bool has_chosen_cap = program.max_cached_bytes != Options().max_cached_bytes;
  bool has_chosen_decay = false;
  for (const bool has_prefix : {false, true}) {
    for (const OptionEntry& entry : entries) {
      if (entry.problem != nullptr || entry.memory.empty() == has_prefix) continue;
      entry.field->assign(options, entry.value);
      has_chosen_cap = has_chosen_cap || entry.field->name == "max_cached_bytes";
      has_chosen_decay = has_chosen_decay || entry.field->name == "decay_ms";
    }
  }
  // CUB's default cap is smaller than most pages, so a heap under it would map and unmap all the time.
  if (options.heap && !program.heap && !has_chosen_cap) options.max_cached_bytes = HeapOptions().max_cached_bytes;
  // CUB releases a cached block only after a wait for the device, and a program for bins may count on that.
  if (options.heap && !program.heap && !has_chosen_decay) options.decay_ms = kNever;
  return options;
}

// Accepts each entry that does not make a good configuration bad. One may need another that comes after it, as min_bin
// may need a higher max_bin, so those that were refused are tried again.
[[gnu::cold]] inline Options WithList(const Options& program, std::string_view list, MemoryKind kind,
                                      ConfigurationCheck check) {
  std::vector<OptionEntry> entries = ReadEntries(Unwrapped(list), kind, program);
  for (OptionEntry& entry : entries) entry.problem = "not tried yet";
  for (bool has_accepted = true; std::exchange(has_accepted, false);) {
    for (OptionEntry& entry : entries) {
      if (entry.problem == nullptr) continue;
      const bool was_good = check(WithEntries(program, entries), kind) == nullptr;
      entry.problem = nullptr;
      if (was_good) entry.problem = check(WithEntries(program, entries), kind);
      has_accepted = has_accepted || entry.problem == nullptr;
    }
  }
  for (const OptionEntry& entry : entries) {
    if (entry.problem != nullptr) Ignore(entry, program);
  }
  return WithEntries(program, entries);
}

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
  if (const char* list = ReadVariable("CACHING_ALLOCATOR_OPTIONS")) options = WithList(options, list, kind, check);
  ReadSwitch("CACHING_ALLOCATOR_DEBUG", options.debug, options);
  ReadSwitch("CACHING_ALLOCATOR_NO_CACHE", options.no_cache, options);
  ReadSwitch("CACHING_ALLOCATOR_POISON", options.poison, options);
  ReadSwitch("CACHING_ALLOCATOR_REPORT_LEAKS", options.report_leaks, options);
  ReadSwitch("CACHING_ALLOCATOR_REPORT_OUT_OF_MEMORY", options.report_out_of_memory, options);
  ReadSwitch("CACHING_ALLOCATOR_CALL_STACKS", options.call_stacks, options);
  if (const char* trace = ReadVariable("CACHING_ALLOCATOR_TRACE")) options.trace_file = Unwrapped(trace);
  return options;
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
