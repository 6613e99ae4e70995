// How a scenario's threads call the adapters. Those need the product's own classes, which a subject hides, so they have
// allocators of their own. No fault is injected, since their frees could not report it.
#pragma once

#include <exception>
#include <functional>
#include <new>
#include <optional>
#include <string>
#include <utility>

#include "caching_allocator/default_allocators.hpp"
#include "stress/harness/scenarios/any_adapter.hpp"
#include "stress/harness/trial/worker.hpp"

namespace stress::adapted {

/// Any thread may call any method.
class Caller {
 public:
  explicit Caller(const TrialSpec& spec) : caches_(OptionsFor(spec)) {}

  /// Unless it `names_stream`, the adapter is not told which lane will use the block.
  Block Obtain(Worker& worker, const Adapter& adapter, const Lane& lane, bool names_stream,
               std::function<void()>& release) {
    const Party party{worker.thread(), lane.stream.number, lane.stream.device};
    // The CPU stamps only pinned memory. Managed pages would move for it.
    const auto memory = adapter.memory == Memory::kPinned ? subjects::Memory::kPinned : subjects::Memory::kDevice;
    Block block{nullptr, worker.AnySize(8, 10), memory, lane.stream, MakeStamp(party, worker.random().Next())};
    Call(worker, "an adapter's allocation", block, [&] {
      Lease lease =
          adapter.obtain({caches_, block.bytes, names_stream ? std::optional(lane.stream.handle) : std::nullopt});
      block.data = lease.data;
      release = std::move(lease.release);
    });
    return block;
  }

  static void Release(Worker& worker, const Block& block, const std::function<void()>& release) {
    Call(worker, "an adapter's free", block, release);
  }

  /// For when every block has been released.
  void AuditLiveBlocks() const {
    const std::size_t live = caches_.LiveBlocks();
    if (live != 0)
      throw Violation({"leak", std::to_string(live) + " of the adapters' blocks are live after their frees"});
  }

 private:
  static caching_allocator::Options OptionsFor(const TrialSpec& spec) {
    caching_allocator::Options options = spec.heap ? caching_allocator::HeapOptions() : caching_allocator::CmsOptions();
    options.wait_in_stream = spec.wait_in_stream;
    options.decay_ms = spec.decay_ms.value_or(options.decay_ms);
    return options;
  }

  // The adapters' allocators have no limit and hold little, so running out means that others have filled the memory.
  static bool IsOutOfMemory(const std::exception& error) {
    const auto* cuda = dynamic_cast<const caching_allocator::CudaError*>(&error);
    return cuda != nullptr ? cuda->code() == cudaErrorMemoryAllocation
                           : dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
  }

  static void Call(Worker& worker, const char* operation, const Block& block, const std::function<void()>& body) {
    const harness::ContextHandle before = harness::CurrentContext();
    Activity& activity = worker.epoch().trial().activity(worker.thread());
    activity.Enter({operation, block.address(), block.stream.number, block.stream.device});
    try {
      body();
    } catch (const std::exception& error) {
      if (IsOutOfMemory(error)) throw harness::EnvironmentError(std::string("too little free memory: ") + error.what());
      throw Violation({"cuda-error", std::string(operation) + " threw: " + error.what()});
    }
    activity.Leave();
    if (harness::CurrentContext() == before) return;
    throw Violation({"contract", std::string(operation) + " changed the current context"});
  }

  Caches caches_;
};

}  // namespace stress::adapted
