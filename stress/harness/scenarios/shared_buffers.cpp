#include "stress/harness/scenarios/buffer_workload.hpp"
#include "stress/harness/scenarios/exchange.hpp"

namespace stress::buffered {
namespace {

class SharedBuffers final : public BufferWorkload {
  /// Whatever happens to its clones, a handle must hold the stamp that was last written through it.
  struct Handle {
    SharedWords buffer;
    Word stamp;
    int device;
  };

  void Round(Caller& caller) override {
    Random& random = caller.worker.random();
    std::optional<Handle> handle = handles_.Swap(random.Next(), std::nullopt);
    if (!handle) handle = Create(caller);
    for (std::size_t left = 1 + random.Below(4); left > 0; --left) {
      if (random.OneIn(3)) handles_.Swap(random.Next(), handle);  // Drops the clone that was there.
      if (random.OneIn(2)) Rewrite(caller, *handle);
      caller.CheckLateOn(caller.worker.AnyLaneOn(handle->device), handle->buffer, handle->stamp);
    }
    caller.Drop(handle->buffer);
  }

  void DropAll() override {
    handles_.Drain([](Handle& /*handle*/) {});
  }

  static Handle Create(Caller& caller) {
    Lane& lane = caller.worker.AnyLane();
    Handle handle{SharedWords(caller.New<DeviceWords>(caller.AnyCount(), lane)), caller.NewStamp(lane),
                  lane.stream.device};
    caller.StampOn(lane, handle.buffer, handle.stamp);
    return handle;
  }

  static void Rewrite(Caller& caller, Handle& handle) {
    Lane& lane = caller.worker.AnyLaneOn(handle.device);
    if (caller.worker.random().OneIn(2)) Delay(caller.worker, lane);
    Word* words = nullptr;
    caller.Call("Write", lane, [&] { words = handle.buffer.Write(lane.stream.handle); });
    Caller::CheckOn(lane, words, handle.buffer.size_bytes(), handle.stamp);
    handle.stamp = caller.NewStamp(lane);
    if (caller.worker.random().OneIn(4)) {
      StampInSlices(caller, handle, lane);
    } else {
      Caller::StampOn(lane, words, handle.buffer.size_bytes(), handle.stamp);
    }
  }

  static void StampInSlices(Caller& caller, Handle& handle, const Lane& opener) {
    constexpr std::size_t kSlices = 3;
    std::optional<caching_allocator::ParallelScope> scope;
    caller.Call("ParallelScope", opener, [&] { scope.emplace(handle.buffer); });
    for (std::size_t slice = 0; slice < kSlices; ++slice) {
      Lane& lane = caller.worker.AnyLaneOn(handle.device);
      const std::size_t begin = handle.buffer.size() * slice / kSlices;
      const std::size_t end = handle.buffer.size() * (slice + 1) / kSlices;
      Word* words = nullptr;
      caller.Call("Write", lane, [&] { words = handle.buffer.Write(lane.stream.handle); });
      Caller::StampOn(lane, words + begin, (end - begin) * sizeof(Word), handle.stamp);
    }
  }

  Exchange<Handle, 4> handles_;
};

}  // namespace
}  // namespace stress::buffered

stress::Scenario stress::SharedBuffersScenario() {
  return {"shared-buffers", "clones of a SharedBuffer are read, written and dropped on any thread and stream",
          Needs::kExtensions, Make<buffered::SharedBuffers>};
}
