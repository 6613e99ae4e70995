// The methods of Pool that count its memory, and say who holds it.
#pragma once

#include <utility>

#include "pool.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

template <typename Unused>
void Pool<Unused>::ResetPeaks() noexcept {
  ForEachCounted([](Domain& domain) { domain.Books().ResetPeaks(); });
  if (!fork_guard_.IsInherited()) holders_.ResetPeaks();
}

template <typename Unused>
Statistics Pool<Unused>::Stats() {
  Statistics statistics;
  if (fork_guard_.IsInherited()) return statistics;
  scavenger_.CatchUp();
  domains_.ForEach([&](Domain& domain) { statistics.devices[domain.Device()] = domain.Books().Describe(classes_); });
  return WithUntrackedPeaks(std::move(statistics));
}

template <typename Unused>
Statistics Pool<Unused>::Tally() {
  Statistics statistics;
  ForEachCounted([&](Domain& domain) { statistics.devices[domain.Device()] = domain.Books().Tally(); });
  return WithUntrackedPeaks(std::move(statistics));
}

template <typename Unused>
Usage Pool<Unused>::TotalUsage(int device) {
  Usage total;
  ForEachCounted([&](Domain& domain) {
    if (device == kNoDevice || device == domain.Device()) total += domain.Books().Tally();
  });
  return total;
}

template <typename Unused>
const char* Pool<Unused>::Validate() {
  const char* problem = nullptr;
  ForEachCounted(
      [&](Domain& domain) { problem = problem != nullptr ? problem : domain.Books().Validate(map_, domain.Device()); });
  return problem;
}

template <typename Unused>
Statistics Pool<Unused>::WithUntrackedPeaks(Statistics statistics) const {
  if (options_.track_peaks) return statistics;
  for (auto& [device, memory] : statistics.devices) memory.peak_live_bytes = memory.peak_requested_bytes = kNotTracked;
  return statistics;
}

template <typename Unused>
void Pool<Unused>::ListLiveBlocks(const BlockSink& out) {
  if (fork_guard_.IsInherited()) return;
  scavenger_.CatchUp();
  reporter_.ListLiveBlocks(out);
}

template <typename Unused>
void Pool<Unused>::Report(const LineSink& out) {
  if (fork_guard_.IsInherited()) return;
  scavenger_.CatchUp();
  reporter_.Report(out);
}

template <typename Unused>
void Pool<Unused>::ExplainShortage(Text& text) noexcept {
  if (!fork_guard_.IsInherited()) reporter_.Explain(std::exchange(ThisThreadsRefusal(), {}), text);
}

template <typename Unused>
void Pool<Unused>::ReportLeaks(const char* when, const LineSink& out) {
  idle_frees_.Finish();
  reporter_.ReportLeaks(when, out);
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
