#include "stress/harness/scenarios/buffer_workload.hpp"
#include "stress/harness/scenarios/exchange.hpp"

namespace stress::buffered {
namespace {

class TypedBuffers final : public BufferWorkload {
  struct Parcel {
    DeviceWords buffer;
    Word stamp;
    int device;
  };

  void Round(Caller& caller) override {
    Random& random = caller.worker.random();
    std::optional<Parcel> parcel = Produce(caller);
    if (random.OneIn(2)) parcel = parcels_.Swap(random.Next(), std::move(parcel));
    if (parcel) Consume(caller, *parcel);
    if (random.OneIn(2)) UseScratch(caller);
  }

  void DropAll() override {
    parcels_.Drain([](Parcel& /*parcel*/) {});
  }

  /// Neither buffer is allocated for the stream that copies it.
  static Parcel Produce(Caller& caller) {
    Worker& worker = caller.worker;
    Lane& home = worker.AnyLane();
    Parcel parcel{caller.New<DeviceWords>(caller.AnyCount(), home), caller.NewStamp(home), home.stream.device};
    auto staging = caller.New<PinnedWords>(parcel.buffer.size(), worker.AnyLane());
    if (worker.random().OneIn(2)) {
      caller.Fill(staging, parcel.stamp, home);
    } else {
      caller.StampOn(worker.AnyLane(), staging, parcel.stamp);
    }
    caller.CopyLate(parcel.buffer, staging, worker.AnyLaneOn(parcel.device));
    if (worker.random().OneIn(4)) caller.CheckLateOn(worker.AnyLane(), staging, parcel.stamp);
    caller.Drop(staging);
    if (worker.random().OneIn(4)) {
      const Word* words = nullptr;
      caller.Call("data", home, [&] { words = parcel.buffer.data(); });
      Caller::CheckOn(home, words, parcel.buffer.size_bytes(), parcel.stamp);
    }
    return parcel;
  }

  static void Consume(Caller& caller, Parcel& parcel) {
    Worker& worker = caller.worker;
    if (worker.random().OneIn(2)) {
      auto copy = caller.New<DeviceWords>(parcel.buffer.size(), worker.AnyLaneOn(parcel.device));
      caller.CopyLate(copy, parcel.buffer, worker.AnyLaneOn(parcel.device));
      parcel.buffer = std::move(copy);
    }
    caller.CheckLateOn(worker.AnyLaneOn(parcel.device), parcel.buffer, parcel.stamp);
    caller.Drop(parcel.buffer);
  }

  /// Leaves a block in the cache that its stream is still writing and reading.
  static void UseScratch(Caller& caller) {
    Lane& lane = caller.worker.AnyLane();
    const std::size_t count = caller.AnyCount();
    const Word stamp = caller.NewStamp(lane);
    caching_allocator::device_unique_ptr<Word[]> scratch;
    caller.Call("make_device_unique", lane, [&] {
      scratch = caching_allocator::make_device_unique<Word[]>(caller.allocators.device, count, lane.stream.handle);
    });
    Caller::StampOn(lane, scratch.get(), count * sizeof(Word), stamp);
    Delay(caller.worker, lane);
    Caller::CheckOn(lane, scratch.get(), count * sizeof(Word), stamp);
    caller.Drop(scratch);
  }

  Exchange<Parcel, 4> parcels_;
};

}  // namespace
}  // namespace stress::buffered

stress::Scenario stress::TypedBuffersScenario() {
  return {"typed-buffers", "buffers are copied on other streams, moved to other threads and dropped at once",
          Needs::kExtensions, Make<buffered::TypedBuffers>};
}
