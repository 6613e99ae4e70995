// Lets the environment switch the debugging modes of a program that is already built.
#pragma once

#include <cstdlib>
#include <initializer_list>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "../../options.hpp"
#include "../base/os.hpp"
#include "log.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

inline std::optional<bool> ParseSwitch(const char* text) {
  for (const char* word : {"1", "true", "on", "yes"}) {
    if (EqualsIgnoringCase(text, word)) return true;
  }
  for (const char* word : {"0", "false", "off", "no"}) {
    if (EqualsIgnoringCase(text, word)) return false;
  }
  return std::nullopt;
}

// A program has several allocators, and should hear of a bad setting once.
inline bool IsFirstComplaint(const std::string& setting) {
  static std::mutex mutex;
  // Guarded by mutex. Never destroyed, since allocators may be made during exit.
  static auto* const made = new std::set<std::string>;
  const std::scoped_lock lock(mutex);
  return made->insert(setting).second;
}

inline void ReadSwitch(const char* name, bool& value, const Options& options) {
  const char* text = std::getenv(name);
  if (text == nullptr || *text == '\0') return;
  const std::optional<bool> parsed = ParseSwitch(text);
  value = parsed.value_or(value);
  if (!parsed && IsFirstComplaint(std::string(name) + '=' + text)) {
    Log(options, "ignoring %s=%s: the value must be 1 or 0", name, text);
  }
}

inline Options WithEnvironment(Options options) {
  ReadSwitch("CACHING_ALLOCATOR_DEBUG", options.debug, options);
  ReadSwitch("CACHING_ALLOCATOR_NO_CACHE", options.no_cache, options);
  ReadSwitch("CACHING_ALLOCATOR_POISON", options.poison, options);
  ReadSwitch("CACHING_ALLOCATOR_REPORT_LEAKS", options.report_leaks, options);
  const char* trace = std::getenv("CACHING_ALLOCATOR_TRACE");
  if (trace != nullptr && *trace != '\0') options.trace_file = trace;
  return options;
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
