// What the scenarios of the typed buffers share. Buffers need the product's own classes, which a subject hides, so
// each epoch has a pair of its own. The epoch's audit still sees whatever they leave behind.
#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "stress/harness/scenarios/buffer_caller.hpp"
#include "stress/harness/scenarios/catalogue.hpp"

namespace stress::buffered {

class BufferWorkload : public WorkloadOfRounds<24> {
 public:
  void Run(Worker& worker) override {
    Caller caller(worker, Prepare(worker), Faults::kAllowed);
    while (worker.NextRound()) {
      try {
        Round(caller);
        if (worker.spec().heap) Crowd(caller);
      } catch (const Abandoned&) {
        continue;
      }
      if (worker.random().OneIn(4)) worker.SynchronizeAll();
    }
  }

  void Finish(Worker& worker) override {
    if (!allocators_) return;
    DropAll();
    const std::size_t live = allocators_->device.live_blocks.size() + allocators_->host.live_blocks.size();
    if (live != 0) throw Violation({"leak", std::to_string(live) + " blocks are live with every buffer destroyed"});
    for (std::size_t left = allocators_->counted; left > 0; --left) worker.epoch().trial().activity(0).Add(kFrees);
    ForEachAttachment(worker, &caching_allocator::AllocatorBase::DetachStream);
    allocators_.reset();
  }

 protected:
  virtual void Round(Caller& caller) = 0;
  /// Destroys the buffers that the threads share.
  virtual void DropAll() {}

  Allocators& Prepare(Worker& worker) {
    const std::scoped_lock lock(mutex_);
    if (allocators_) return *allocators_;
    caching_allocator::Options options;
    options.bin_growth = 2;
    options.min_bin = 8;
    options.max_bin = 33;
    options.exact_above = std::size_t{1} << 30U;
    options.max_cached_bytes = caching_allocator::kNoLimit;
    options.heap = worker.spec().heap;
    options.wait_in_stream = worker.spec().wait_in_stream;
    options.decay_ms = worker.spec().decay_ms.value_or(options.decay_ms);
    allocators_.emplace(options);
    ForEachAttachment(worker, &caching_allocator::AllocatorBase::AttachStream);
    return *allocators_;
  }

 private:
  /// A heap takes freed buffers back from their streams only when it is short of room, which bulky ones make it.
  static void Crowd(Caller& caller) {
    Lane& lane = caller.worker.AnyLane();
    auto large = caller.New<DeviceWords>(caller.worker.random().UpToPowerOfTwo(15, 18), lane);
    const Word stamp = caller.NewStamp(lane);
    Caller::StampOn(lane, large.data(), kWindowBytes, stamp);
    Delay(caller.worker, lane);
    Caller::CheckOn(lane, large.data(), kWindowBytes, stamp);
    caller.Drop(large);
  }

  template <typename Method>
  void ForEachAttachment(Worker& worker, Method method) {
    if (!worker.spec().attach) return;
    for (const Stream& stream : worker.epoch().testbed().streams()) {
      Require((allocators_->device.*method)(stream.handle), "attaching or detaching a stream");
      Require((allocators_->host.*method)(stream.handle), "attaching or detaching a stream");
    }
  }

  std::mutex mutex_;
  std::optional<Allocators> allocators_;  // Made under mutex_.
};

}  // namespace stress::buffered
