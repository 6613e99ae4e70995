// Gives Statistics as JSON, for a monitoring system. docs/reference.md gives the shape.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>

#include "statistics.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Each member is followed by a comma.
inline std::string JsonMembers(std::initializer_list<std::pair<const char*, std::uint64_t>> members) {
  std::string text;
  for (const auto& [name, value] : members) {
    text += '"' + std::string(name) + "\":" + (value == kNotTracked ? "null" : std::to_string(value)) + ',';
  }
  return text;
}

// Puts the bracket in the place of the last comma, if there is one.
inline void CloseJson(std::string& text, const char* bracket) {
  if (text.back() == ',') text.pop_back();
  text += bracket;
}

inline std::string JsonMembers(const Usage& usage) {
  return JsonMembers({{"requested_bytes", usage.requested_bytes},
                      {"live_bytes", usage.live_bytes},
                      {"live_blocks", usage.live_blocks},
                      {"pending_bytes", usage.pending_bytes},
                      {"idle_bytes", usage.idle_bytes},
                      {"cached_blocks", usage.cached_blocks},
                      {"same_stream_hits", usage.same_stream_hits},
                      {"other_stream_hits", usage.other_stream_hits},
                      {"misses", usage.misses}});
}

inline const char* KindName(ClassStatistics::Kind kind) {
  if (kind == ClassStatistics::Kind::kFixed) return "fixed";
  return kind == ClassStatistics::Kind::kExact ? "exact" : "uncached";
}

inline std::string JsonObject(int device, const MemoryStatistics& memory) {
  std::string text = "{\"device\":" + std::to_string(device) + ',' + JsonMembers(memory);
  text += JsonMembers({{"held_bytes", memory.held_bytes},
                       {"reserved_bytes", memory.reserved_bytes},
                       {"peak_reserved_bytes", memory.peak_reserved_bytes},
                       {"peak_live_bytes", memory.peak_live_bytes},
                       {"peak_requested_bytes", memory.peak_requested_bytes},
                       {"driver_allocations", memory.driver_allocations},
                       {"driver_frees", memory.driver_frees},
                       {"out_of_memory_retries", memory.out_of_memory_retries},
                       {"mapped_bytes", memory.mapped_bytes},
                       {"heap_free_bytes", memory.heap_free_bytes},
                       {"idle_page_bytes", memory.idle_page_bytes},
                       {"kept_bytes", memory.kept_bytes},
                       {"largest_free_range", memory.largest_free_range}});
  text += "\"classes\":[";
  for (const ClassStatistics& size_class : memory.classes) {
    text += std::string(R"({"kind":")") + KindName(size_class.kind) + "\",";
    text += JsonMembers({{"block_bytes", size_class.block_bytes}}) + JsonMembers(size_class);
    CloseJson(text, "},");
  }
  CloseJson(text, "]}");
  return text;
}

}  // namespace detail

/// One line, with no newline. The members have the names of the fields, and kNotTracked is null.
inline std::string ToJson(const Statistics& statistics) {
  std::string text = "{\"devices\":[";
  for (const auto& [device, memory] : statistics.devices) text += detail::JsonObject(device, memory) + ',';
  detail::CloseJson(text, "]}");
  return text;
}

CACHING_ALLOCATOR_END_NAMESPACE
