// Watches each allocate and free, for the debugging modes. With all of them off it costs one branch.
#pragma once

#include <cstddef>

#include "../options.hpp"
#include "log.hpp"
#include "poison.hpp"
#include "pool.hpp"
#include "trace_file.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// It sees a block only while the calling thread has it alone: before it is published, and after it is claimed.
// So an address's free is always traced before its next allocation.
class Inspector {
 public:
  Inspector(const Options& options, bool pinned, const bool& debug)
      : options_(options),
        pinned_(pinned),
        debug_(debug),
        trace_(options.trace_file.empty() ? nullptr : &TraceFile::For(options)),
        always_active_(trace_ != nullptr || options.poison) {}

  [[nodiscard]] bool IsActive() const { return debug_ || always_active_; }

  [[gnu::noinline]] void Allocated(Block& block) const noexcept {
    if (const Damage damage = options_.poison ? PoisonFresh(block, pinned_) : std::nullopt) {
      Log(options_, "write after free: %s block %p of %zu bytes was changed at offset %zu", Memory(), block.address,
          block.bytes, *damage);
    }
    Note("allocate", block);
  }

  [[gnu::noinline]] void Failed(const Request& request, cudaError_t error) const noexcept {
    if (debug_) Log(options_, "%s allocate of %zu bytes failed: %s", Memory(), request.bytes, cudaGetErrorName(error));
    Trace({"allocate failure", 0, request.bytes, KeyOf(request.stream), request.device, Memory()});
  }

  [[gnu::noinline]] void Freeing(Block& block) const noexcept {
    Note("free", block);
    if (!options_.poison) return;
    Usher::DropUsesOfOwnStream(block);
    PoisonFreed(block, pinned_);
  }

  // Leaves the blocks claimed, so it is for the destructor only.
  void ReportLeaks(BlockIndex& index) const {
    BlockQueue live = index.ClaimIf([](const Block&) { return true; });
    while (const Block* block = live.PopFront()) {
      Log(options_, "leak: %s block %p of %zu bytes is still live, from stream %p", Memory(), block->address,
          block->requested, static_cast<void*>(LeadingUse(*block).stream));
    }
  }

 private:
  [[nodiscard]] const char* Memory() const { return pinned_ ? "pinned" : "device"; }

  static const Use& LeadingUse(const Block& block) {
    return block.guest.state == Use::State::kOpen ? block.guest : block.owner;
  }

  void Note(const char* action, const Block& block) const {
    const Use& use = LeadingUse(block);
    const int device = (pinned_ && use.list != nullptr ? use.list->GetContext() : block.home)->Device();
    if (debug_) {
      Log(options_, "%s %s %p: %zu of %zu bytes, device %d, stream %p", Memory(), action, block.address,
          block.requested, block.bytes, device, static_cast<void*>(use.stream));
    }
    Trace({action, KeyOf(block.address), block.requested, KeyOf(use.stream), device, Memory()});
  }

  void Trace(const TraceRow& row) const {
    if (trace_ != nullptr) (trace_->WasOpenedHere() ? *trace_ : TraceFile::For(options_)).Write(row, options_);
  }

  const Options& options_;
  const bool pinned_;
  const bool& debug_;
  TraceFile* const trace_;
  const bool always_active_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
