#include "stress/harness/trial/testbed.hpp"

#include <fmt/format.h>

#include <memory>

namespace stress {

void Require(cudaError_t result, const char* what) {
  if (result != cudaSuccess) throw Violation({"cuda-error", fmt::format("{}: {}", what, cudaGetErrorName(result))});
}

Testbed::Testbed(int threads, int streams, int devices) {
  const std::size_t lanes = static_cast<std::size_t>(threads) * static_cast<std::size_t>(streams);
  for (int device = 0; device < devices; ++device) {
    Require(cudaSetDevice(device), "selecting a device");
    Require(cudaMalloc(&staging_.emplace_back(), lanes * kWindowBytes), "allocating staging memory");
  }

  void* reports = nullptr;
  Require(cudaHostAlloc(&reports, lanes * sizeof(harness::Mismatch), cudaHostAllocPortable | cudaHostAllocMapped),
          "allocating pinned memory for the checks");
  reports_ = static_cast<harness::Mismatch*>(reports);
  std::uninitialized_value_construct_n(reports_, lanes);

  for (int number = 0; number < streams; ++number) {
    Stream& stream = streams_.emplace_back();
    stream.device = number * devices / streams;
    stream.number = static_cast<std::uint32_t>(number);
    Require(cudaSetDevice(stream.device), "selecting a device");
    Require(cudaStreamCreateWithFlags(&stream.handle, cudaStreamNonBlocking), "creating a stream");

    // A kernel's first launch loads it, which is slow and would otherwise eat into the trial.
    void* staging = staging_[static_cast<std::size_t>(stream.device)];
    if (number > 0 && streams_[stream.number - 1].device == stream.device) continue;
    Require(harness::Stamp(stream.handle, staging, kWindowBytes, 1), "launching a kernel");
    Require(harness::Check(stream.handle, staging, kWindowBytes, 1, reports_), "launching a kernel");
    Require(harness::StampHoldCheck(stream.handle, staging, kWindowBytes, 1, {}, reports_), "launching a kernel");
    Require(harness::Spin(stream.handle, {}), "launching a kernel");
    Require(cudaStreamSynchronize(stream.handle), "running a kernel");
  }
}

void Testbed::TearDown() {
  for (const Stream& stream : streams_) {
    Require(cudaSetDevice(stream.device), "selecting a device");
    Require(cudaStreamDestroy(stream.handle), "destroying a stream");
  }
  for (int device = 0; device < devices(); ++device) {
    Require(cudaSetDevice(device), "selecting a device");
    Require(cudaFree(staging_[static_cast<std::size_t>(device)]), "freeing staging memory");
  }
  Require(cudaFreeHost(reports_), "freeing the checks' pinned memory");
}

std::vector<Lane> Testbed::LanesOf(int thread) const {
  std::vector<Lane> lanes;
  for (const Stream& stream : streams_) {
    const std::size_t slot = (static_cast<std::size_t>(thread) * streams_.size()) + stream.number;
    auto* staging = static_cast<std::byte*>(staging_[static_cast<std::size_t>(stream.device)]);
    lanes.push_back({stream, reports_ + slot, staging + (slot * kWindowBytes)});
  }
  return lanes;
}

}  // namespace stress
