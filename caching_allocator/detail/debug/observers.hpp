// Watches each allocate and free, for the debugging modes. With all of them off it costs one branch.
#pragma once

#include <cstddef>
#include <new>

#include "../../options.hpp"
#include "../cache/block_map.hpp"
#include "../upstream/upstream.hpp"
#include "log.hpp"
#include "poison.hpp"
#include "trace_file.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// They see a block only while the calling thread has claimed it. So an address's free is always traced before its next
// allocation.
class Observers {
 public:
  Observers(const Options& options, MemoryKind kind, const bool* debug)
      : options_(options),
        kind_(kind),
        debug_(debug),
        trace_(options.trace_file.empty() ? nullptr : &TraceFile::For(options)),
        always_active_(trace_ != nullptr || options.poison),
        poison_(kind) {}

  [[nodiscard]] bool AreActive() const { return *debug_ || always_active_; }

  [[nodiscard]] DriverListener Listener() {
    return options_.poison ? DriverListener([this](Span span) { poison_.Forget(span); }) : nullptr;
  }

  [[gnu::noinline]] void Allocated(const Block& block) noexcept {
    if (const Damage damage = options_.poison ? poison_.FillFresh(block) : std::nullopt) {
      Log(options_, "write after free: %s block %p of %zu bytes was changed at offset %zu", kind_.Name(), block.address,
          block.bytes, *damage);
    }
    Note("allocate", block);
  }

  [[gnu::noinline]] void Failed(std::size_t bytes, cudaStream_t stream, int device, cudaError_t error) const noexcept {
    if (*debug_) Log(options_, "%s allocate of %zu bytes failed: %s", kind_.Name(), bytes, ErrorName(error));
    Trace({"allocate failure", 0, bytes, KeyOf(stream), device, kind_.Name()});
  }

  [[gnu::noinline]] void Freeing(const Block& block) noexcept {
    Note("free", block);
    if (options_.poison) poison_.FillFreed(block);
  }

  [[gnu::noinline]] void FreeingIdle(const Block& block) noexcept {
    Note("free", block);
    if (options_.poison) poison_.FillIdle(block);
  }

  // Leaves the blocks claimed, so it is for the destructor only.
  void ReportLeaks(BlockMap& map) const {
    map.ClaimIf([](const Block&) { return true; }).ForEach([this](const Block& block) {
      Log(options_, "leak: %s block %p of %zu bytes is still live, from stream %p", kind_.Name(), block.address,
          block.requested, static_cast<void*>(block.LeadingUse().stream));
    });
  }

 private:
  void Note(const char* action, const Block& block) const {
    const Use& use = block.LeadingUse();
    const int device = (kind_.IsPortable() && use.cache != nullptr ? use.cache->GetContext() : block.home)->Device();
    if (*debug_) {
      Log(options_, "%s %s %p: %zu of %zu bytes, device %d, stream %p", kind_.Name(), action, block.address,
          block.requested, block.bytes, device, static_cast<void*>(use.stream));
    }
    Trace({action, KeyOf(block.address), block.requested, KeyOf(use.stream), device, kind_.Name()});
  }

  void Trace(const TraceRow& row) const noexcept try {
    if (trace_ != nullptr) (trace_->WasOpenedHere() ? *trace_ : TraceFile::For(options_)).Write(row, options_);
  } catch (const std::bad_alloc&) {
    Log(options_, "the trace %s lacks a row: the host is out of memory", options_.trace_file.c_str());
  }

  const Options& options_;
  const MemoryKind kind_;
  const bool* const debug_;
  TraceFile* const trace_;
  const bool always_active_;
  Poison poison_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
