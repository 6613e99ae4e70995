// Prints Statistics as a table: `std::cout << allocator.GetStatistics()`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <string>

#include "detail/base/text.hpp"
#include "statistics.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

inline std::string FormatBytes(std::size_t bytes) { return SizeText(bytes).CString(); }

inline std::string TableRow(std::initializer_list<std::string> cells) {
  constexpr std::size_t kWidth = 12;
  std::string row;
  for (const std::string& cell : cells) row.append(cell.size() < kWidth ? kWidth - cell.size() : 1, ' ').append(cell);
  return row + '\n';
}

inline std::string UsageRow(const std::string& label, const Usage& usage) {
  return TableRow({label, FormatBytes(usage.requested_bytes), FormatBytes(usage.live_bytes),
                   FormatBytes(usage.pending_bytes), FormatBytes(usage.idle_bytes),
                   std::to_string(usage.same_stream_hits), std::to_string(usage.other_stream_hits),
                   std::to_string(usage.misses)});
}

inline std::string ClassLabel(const ClassStatistics& size_class) {
  if (size_class.kind == ClassStatistics::Kind::kFixed) return FormatBytes(size_class.block_bytes);
  return size_class.kind == ClassStatistics::Kind::kExact ? "exact" : "uncached";
}

inline std::string MemoryTable(const MemoryStatistics& memory) {
  std::string text = "reserved " + FormatBytes(memory.reserved_bytes) + " (peak " +
                     FormatBytes(memory.peak_reserved_bytes) + ", held " + FormatBytes(memory.held_bytes) +
                     "); driver allocations " + std::to_string(memory.driver_allocations) + ", frees " +
                     std::to_string(memory.driver_frees) + "; out-of-memory retries " +
                     std::to_string(memory.out_of_memory_retries) + '\n';
  if (memory.mapped_bytes != 0 || memory.heap_free_bytes != 0) {
    text += "heap: mapped " + FormatBytes(memory.mapped_bytes) + ", free " + FormatBytes(memory.heap_free_bytes) +
            " (in idle pages " + FormatBytes(memory.idle_page_bytes) + "), largest free range " +
            FormatBytes(memory.largest_free_range) + ", kept " + FormatBytes(memory.kept_bytes) + '\n';
  }
  if (memory.peak_live_bytes != kNotTracked) {
    text += "peaks: live " + FormatBytes(memory.peak_live_bytes) + ", requested " +
            FormatBytes(memory.peak_requested_bytes) + '\n';
  }
  text += TableRow({"class", "requested", "live", "pending", "idle", "own hits", "other hits", "misses"});
  for (const ClassStatistics& size_class : memory.classes) text += UsageRow(ClassLabel(size_class), size_class);
  return text + UsageRow("all", memory);
}

}  // namespace detail

inline std::string ToString(const Statistics& statistics) {
  std::string text;
  for (const auto& [device, memory] : statistics.devices) {
    text += device == Statistics::kPinned ? "pinned" : "device " + std::to_string(device);
    text += ": " + detail::MemoryTable(memory);
  }
  return text.empty() ? "nothing has been allocated\n" : text;
}

// A template, so that this header need not include <ostream>.
template <typename Traits>
std::basic_ostream<char, Traits>& operator<<(std::basic_ostream<char, Traits>& out, const Statistics& statistics) {
  return out << ToString(statistics);
}

CACHING_ALLOCATOR_END_NAMESPACE
