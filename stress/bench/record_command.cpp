// Traces the pixel workload, and measures what a replay of that trace must find.
#include <fmt/format.h>

#include <algorithm>
#include <mutex>

#include "stress/bench/settings.hpp"
#include "stress/bench/workload.hpp"
#include "stress/common/files.hpp"

namespace bench {
namespace {

/// Takes calls one at a time, so that the allocator's own count can be read after each.
class PeakWatch final : public Allocator {
 public:
  PeakWatch(Memory memory, const Config& config) : inner_(subjects::Hardened().make(memory, config)) {}

  cudaError_t Allocate(void** pointer, std::size_t bytes, cudaStream_t stream) override {
    const std::scoped_lock lock(mutex_);
    const cudaError_t error = inner_->Allocate(pointer, bytes, stream);
    peak_requested_ = std::max(peak_requested_, inner_->Measure().requested);
    return error;
  }

  cudaError_t Free(int device, void* pointer) override {
    const std::scoped_lock lock(mutex_);
    return inner_->Free(device, pointer);
  }

  /// No other call may be running.
  [[nodiscard]] std::size_t PeakRequested() const { return peak_requested_; }

 private:
  const std::unique_ptr<Allocator> inner_;
  std::mutex mutex_;
  std::size_t peak_requested_ = 0;  // Guarded by mutex_.
};

}  // namespace

void RecordCommand(const Settings& settings) {
  stress::CheckWritable(settings.output);
  harness::StartRuntime({settings.runtime, 1});
  Config config;
  config.trace_file = settings.output.c_str();

  const Workload workload = PixelWorkload();
  const std::size_t threads = settings.recorded_threads;
  const stress::StreamSet streams(workload.count_streams(threads));
  PeakWatch device(Memory::kDevice, config);
  PeakWatch pinned(Memory::kPinned, config);
  const std::unique_ptr<Job> job = workload.make({threads, streams.Handles(), &device, &pinned});
  Team(threads).Run([&](Worker& worker) { return job->Run(worker); }, Seconds(settings.seconds));
  job->Finish();

  fmt::print("Device 0: peak requested {} bytes\nPinned memory: peak requested {} bytes\n", device.PeakRequested(),
             pinned.PeakRequested());
}

}  // namespace bench
