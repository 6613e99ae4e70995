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
#include "option_entry.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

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
inline std::string WithControlsEscaped(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string escaped;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    escaped += byte < ' ' ? std::string{'\\', 'x', kDigits[byte / 16U], kDigits[byte % 16U]} : std::string{letter};
  }
  return escaped;
}

inline void Ignore(const std::string& setting, const char* reason, const Options& options) {
  if (IsFirstComplaint(setting)) Log(options, "ignoring %.300s: %s", WithControlsEscaped(setting).c_str(), reason);
}

// What CACHING_ALLOCATOR_OPTIONS asks of one allocator.
class Overrides {
 public:
  Overrides(const Options& program, MemoryKind kind, ConfigurationCheck check)
      : program_(program), kind_(kind), check_(check) {}

  Options Apply(std::string_view list) {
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
  void Read(std::string_view list) {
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
  bool AcceptMore() {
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

  [[nodiscard]] Options Accepted() const {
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

  void Complain(const OptionEntry& entry, const char* reason) const {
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

inline void ReadSwitch(const char* name, bool& value, const Options& options) {
  const char* text = ReadVariable(name);
  if (text == nullptr) return;
  const std::optional<bool> parsed = ParseSwitch(Unwrapped(text));
  value = parsed.value_or(value);
  if (!parsed) Ignore(std::string(name) + '=' + text, "the value must be 1 or 0", options);
}

inline Options WithEnvironment(Options options, MemoryKind kind, ConfigurationCheck check) {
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
