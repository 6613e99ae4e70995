// Traces the pixel workload, and measures what a replay of that trace must find.
#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <mutex>

#include "stress/bench/outputs.hpp"
#include "stress/bench/workload.hpp"
#include "stress/common/files.hpp"
#include "stress/subjects/hardened.hpp"

namespace bench {
namespace {

/// Takes calls one at a time, so that the allocator's own count can be read after each.
class PeakWatch final : public Allocator {
 public:
  PeakWatch(Memory memory, const caching_allocator::Options& options)
      : inner_(subjects::MakeHardened(memory, options)) {}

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

/// Both allocators, tracing to a temporary file. The user's is written only once the trace is known to be whole.
class Recording {
 public:
  Recording() {
    const stress::TemporaryFolder folder;  // It goes at once, so that not even a crash leaves the open file behind.
    const Config bins;
    caching_allocator::Options options;
    options.bin_growth = bins.bin_growth;
    options.min_bin = bins.min_bin;
    options.max_bin = bins.max_bin;
    options.max_cached_bytes = bins.max_cached_bytes;
    options.trace_file = folder.path() / "trace.csv";
    options.log = [this](const char* line) { std::call_once(logged_, [&] { problem_ = line; }); };
    device_.emplace(Memory::kDevice, options);
    pinned_.emplace(Memory::kPinned, options);
    trace_.open(options.trace_file, std::ios::binary);
  }

  /// No call of the allocators may be running.
  void SaveTo(const stress::Output& output) {
    if (!problem_.empty()) throw std::runtime_error("the trace is not whole; is TMPDIR full? " + problem_);
    output.FinishFrom(trace_);
  }

  PeakWatch& Device() { return *device_; }
  PeakWatch& Pinned() { return *pinned_; }

 private:
  std::once_flag logged_;
  std::string problem_;  // The first line of the log, which is silent while all is well. Written under logged_.
  std::ifstream trace_;
  std::optional<PeakWatch> device_;
  std::optional<PeakWatch> pinned_;
};

}  // namespace

void RecordCommand(const Settings& settings) {
  const Outputs outputs(settings);
  harness::StartRuntime({settings.runtime, 1});

  const Workload workload = PixelWorkload();
  const std::size_t threads = settings.recorded_threads;
  const stress::StreamSet streams(workload.count_streams(threads));
  Recording recording;
  const std::unique_ptr<Job> job =
      workload.make({threads, streams.Handles(), &recording.Device(), &recording.Pinned()});
  Team(threads).Run([&](Worker& worker) { return job->Run(worker); }, Seconds(settings.seconds));
  job->Finish();

  recording.SaveTo(*outputs.trace);
  outputs.Show(fmt::format("Device 0: peak requested {} bytes\nPinned memory: peak requested {} bytes\n",
                           recording.Device().PeakRequested(), recording.Pinned().PeakRequested()));
}

}  // namespace bench
