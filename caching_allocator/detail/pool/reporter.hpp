// Says in words who holds a pool's memory, and why it ran out. The text needs no memory from the host.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "../base/abstract_pool.hpp"
#include "../base/text.hpp"
#include "../debug/holders.hpp"
#include "../debug/log.hpp"
#include "domains.hpp"
#include "recovery.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

template <typename = void>
class Reporter {
 public:
  Reporter(const Options& options, MemoryKind kind, BlockMap& map, Contexts& contexts, Domains<>& domains,
           Holders<>& holders)
      : options_(options), kind_(kind), map_(map), contexts_(contexts), domains_(domains), holders_(holders) {}

  void NoteCap(std::size_t bytes) { cap_.store(bytes); }

  [[gnu::cold]] void ListLiveBlocks(const BlockSink& out) const {
    map_.ForEachLive([&out](const BlockView& view) {
      LiveBlock block{view.address, view.requested, view.bytes, view.device, view.stream, LabelOf(view.tag), {}, {}};
      if (view.tag.time != Tag::kNoTime) block.age_seconds = SecondsSince(view.tag.time);
      if (view.tag.stack != nullptr) {
        const Frames& frames = view.tag.stack->frames;
        block.call_stack = std::vector<void*>(frames.begin(), std::find(frames.begin(), frames.end(), nullptr));
      }
      out(block);
    });
  }

  [[gnu::cold]] void Report(const LineSink& out) const {
    bool is_empty = true;
    domains_.ForEach([&](Domain& domain) {
      is_empty = false;
      out(Totals(domain).CString());
      Text limits;
      AddLimits(limits.Add("  "), domain);
      AddCapacity(limits, domain);
      out(limits.CString());
      ReportHolders(domain, out);
    });
    if (is_empty) out(Text().Add("no %s memory has been allocated", kind_.Name()).CString());
  }

  // It makes no CUDA call, since the runtime may have shut down.
  [[gnu::cold]] void ReportLeaks(const char* when, const LineSink& out) const {
    bool has_leaks = false;
    domains_.ForEach([&](Domain& domain) {
      if (domain.Books().Tally().live_blocks == 0) return;
      has_leaks = true;
      out(Text().Add("leaks %s: %s", when, Totals(domain).CString()).CString());
      ReportHolders(domain, out);
    });
    if (!has_leaks) out(Text().Add("no leaks %s: no block of %s memory is live", when, kind_.Name()).CString());
  }

  [[gnu::cold]] void ReportFailure(std::size_t bytes, const Refusal& refusal, const LineSink& out) const {
    Text line;
    line.Add("cannot allocate %zu bytes of %s memory", bytes, kind_.Name());
    if (refusal.device != kNoDevice) line.Add(" on device %d", refusal.device);
    AddCause(line, refusal);
    out(line.CString());
    Report(out);
  }

  // The cause, the totals and the top holders, on one line.
  [[gnu::cold]] void Explain(const Refusal& refusal, Text& text) const {
    AddCause(text, refusal);
    domains_.ForEach([&](Domain& domain) {
      if (refusal.device != kNoDevice && refusal.device != domain.Device()) return;
      AddLimits(text.Add("; %s; ", Totals(domain).CString()), domain);
      // A request that never reached the driver gets its answer with no CUDA call.
      if (refusal.cause == Shortage::kGpu && refusal.device != kNoDevice) AddCapacity(text, domain);
      AddTopHolders(text, holders_.TakeCensus(map_, domain.Device()));
    });
  }

 private:
  static double SecondsSince(std::int64_t time) { return static_cast<double>(CoarseNanoseconds() - time) / 1e9; }
  static const char* Plural(std::size_t count) { return count == 1 ? "" : "s"; }
  static const char* OrNoLabel(const char* label) { return *label != '\0' ? label : "(no label)"; }

  [[gnu::cold]] static void AddCause(Text& text, const Refusal& refusal) {
    if (CurrentLabel() != nullptr) text.Add(" for \"%s\"", PathOf(CurrentLabel()));
    if (refusal.cause == Shortage::kHardLimit) {
      text.Add(": it would exceed the hard limit, max_total_bytes");
    } else if (refusal.cause == Shortage::kFragmentation) {
      text.Add(": enough memory is free in the heap, but it is in pieces");
    } else {
      text.Add(": the %s is out of memory", refusal.cause == Shortage::kHost ? "host" : "GPU");
    }
  }

  [[gnu::cold]] Text Totals(Domain& domain) const {
    const MemoryStatistics memory = domain.Books().Tally();
    Text text;
    domain.Device() == kNoDevice ? text.Add("%s memory", kind_.Name()) : text.Add("device %d", domain.Device());
    text.Add(" has %s live in %zu block%s (%s requested), %s cached", SizeText(memory.live_bytes).CString(),
             memory.live_blocks, Plural(memory.live_blocks), SizeText(memory.requested_bytes).CString(),
             SizeText(memory.CachedBytes()).CString());
    if (memory.held_bytes != 0)
      text.Add(", %s awaiting release or a graph's end", SizeText(memory.held_bytes).CString());
    if (memory.heap_free_bytes != 0) {
      text.Add(", %s free in the heap (largest piece %s)", SizeText(memory.heap_free_bytes).CString(),
               SizeText(memory.largest_free_range).CString());
    }
    return text.Add(", %s reserved (peak %s)", SizeText(memory.reserved_bytes).CString(),
                    SizeText(memory.peak_reserved_bytes).CString());
  }

  [[gnu::cold]] void AddLimits(Text& text, Domain& domain) const {
    const std::size_t limit = domain.Driver().HardLimit().Limit();
    const std::size_t cap = cap_.load();
    text.Add("hard limit %s, cap on cached bytes %s", limit != kNoLimit ? SizeText(limit).CString() : "none",
             cap != kNoLimit ? SizeText(cap).CString() : "none");
    if (options_.max_cached_fraction < 1) text.Add(", max_cached_fraction %g", options_.max_cached_fraction);
  }

  [[gnu::cold]] void AddCapacity(Text& text, Domain& domain) const {
    if (kind_.IsOnHost()) return (void)text.Add(", the host has %s in all", SizeText(HostMemoryBytes()).CString());
    MemoryKind::Capacity capacity{kNoLimit, kNoLimit};
    contexts_.ForEach([&](Context& context) {
      if (context.Device() == domain.Device() && capacity.total == kNoLimit)
        capacity = domain.Driver().Measure(context);
    });
    if (capacity.total == kNoLimit) return;
    text.Add(", the driver has %s free of %s", SizeText(capacity.free).CString(), SizeText(capacity.total).CString());
  }

  [[gnu::cold]] static void AddTopHolders(Text& text, const Census& census) {
    constexpr int kMostLabels = 3;
    int shown = 0;
    for (const Census::Row& row : census.labels) {
      if (row.sum.blocks == 0 || shown == kMostLabels) break;
      text.Add(shown++ == 0 ? "; largest holders: " : ", ");
      *row.Label() != '\0' ? text.Add("\"%s\"", row.Label()) : text.Add("(no label)");
      text.Add(" %s in %zu block%s", SizeText(row.sum.bytes).CString(), row.sum.blocks, Plural(row.sum.blocks));
    }
    if (census.stacks.offered == 0) return;
    const Census::Row& top = *census.stacks.begin();
    text.Add("; the top call stack holds %s", SizeText(top.sum.bytes).CString());
    for (const void* frame : top.holder->frames) {
      if (frame != nullptr) text.Add(", from %s", DescribeFrame(frame).data());
    }
  }

  [[gnu::cold]] void ReportHolders(const Domain& domain, const LineSink& out) const {
    const Census census = holders_.TakeCensus(map_, domain.Device());
    if (census.labels.offered != 0) ReportLabels(census, out);
    std::size_t rank = 0;
    for (const Census::Row& row : census.stacks) {
      Text line;
      line.Add("  call stack %zu of %zu: %s in %zu block%s, the oldest %.1f s old", ++rank, census.stacks.offered,
               SizeText(row.sum.bytes).CString(), row.sum.blocks, Plural(row.sum.blocks), SecondsSince(row.sum.oldest));
      out((*row.Label() != '\0' ? line.Add(", label %s", row.Label()) : line).CString());
      for (const void* frame : row.holder->frames) {
        if (frame != nullptr) out(Text().Add("    %s", DescribeFrame(frame).data()).CString());
      }
    }
    if (census.blocks.offered != 0) out("  largest blocks:");
    for (const BlockView& block : census.blocks) {
      Text line;
      line.Add("    %p of %zu bytes, stream %p", block.address, block.requested, static_cast<void*>(block.stream));
      if (block.tag.time != Tag::kNoTime) line.Add(", %.1f s old", SecondsSince(block.tag.time));
      out((block.tag.share != nullptr ? line.Add(", label %s", LabelOf(block.tag)) : line).CString());
    }
  }

  [[gnu::cold]] static void ReportLabels(const Census& census, const LineSink& out) {
    out("          live    blocks          peak      oldest  label");
    std::size_t more = census.labels.offered;
    for (const Census::Row& row : census.labels) {
      Text peak;
      Text age;
      row.holder != nullptr ? peak.Add("%s%s", row.peak.is_exact ? "" : "<= ", SizeText(row.peak.bytes).CString())
                            : peak.Add("-");
      row.sum.oldest != Tag::kNoTime ? age.Add("%.1f s", SecondsSince(row.sum.oldest)) : age.Add("-");
      out(Text()
              .Add("%14s%10zu%14s%12s  %s", SizeText(row.sum.bytes).CString(), row.sum.blocks, peak.CString(),
                   age.CString(), OrNoLabel(row.Label()))
              .CString());
      --more;
    }
    if (more != 0) out(Text().Add("  and %zu more label%s", more, Plural(more)).CString());
  }

  const Options& options_;
  const MemoryKind kind_;
  BlockMap& map_;
  Contexts& contexts_;
  Domains<>& domains_;
  Holders<>& holders_;
  std::atomic<std::size_t> cap_{options_.max_cached_bytes};
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
