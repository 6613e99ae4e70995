// What the flawed allocators do about conditional bodies. Watching the program's calls tells them where each body lies
// in its graph, so they can stand in for an engine that shares among bodies without being told.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "stress/runtime/interceptor.hpp"

namespace stress_test {

class BodyFlaws final : public harness::Interceptor {
 public:
  explicit BodyFlaws(std::string flaw) : flaw_(std::move(flaw)) {}

  /// "refuses-CALL" is a machine on which that call is not supported.
  cudaError_t Before(const harness::Call& call) override {
    return flaw_.rfind("refuses-", 0) == 0 && flaw_.substr(flaw_.find('-') + 1) == call.name ? cudaErrorNotSupported
                                                                                             : cudaSuccess;
  }

  void After(const harness::Call& call, cudaError_t /*result*/) override {
    Place& place = ThisPlace();
    if (call.name == "cudaStreamBeginCapture") {
      place = {};
      place.origin = call.stream;
      place.first_set = ++last_set_;
    }
    if (call.name == "cudaStreamUpdateCaptureDependencies") place.branch = call.stream;
    if (call.name == "cudaStreamEndCapture" && std::exchange(place.inner, nullptr) == nullptr) place = {};
    if (call.name != "cudaStreamBeginCaptureToGraph") return;
    place.inner = call.stream;
    place.body_set = place.branch_sets.empty() ? place.first_set : ++last_set_;
    place.branch_sets.try_emplace(place.branch, place.body_set);
  }

  static bool InBody() { return ThisPlace().inner != nullptr; }

  /// The set that the flaw picks for the capture of this stream, whatever the program asks for; if it picks any.
  [[nodiscard]] std::optional<std::uint64_t> SetFor(cudaStream_t stream) const {
    const Place& place = ThisPlace();
    const bool with_parent = flaw_ == "parent-shares-with-bodies";
    if (!InBody() || stream != place.inner) {
      return with_parent && stream == place.origin ? std::optional(place.first_set) : std::nullopt;
    }
    if (flaw_ == "sound-and-shares-untold" || with_parent) return place.branch_sets.at(place.branch);
    if (flaw_ == "parallel-bodies-share" || flaw_ == "parallel-bodies-share-untold") return place.first_set;
    if (flaw_ == "no-reuse-between-bodies") return place.body_set;
    return std::nullopt;
  }

 private:
  /// Where one thread is in the graph that it is capturing.
  struct Place {
    cudaStream_t origin = nullptr;  // The stream that began the capture.
    cudaStream_t branch = nullptr;  // The stream that was last given a conditional node.
    cudaStream_t inner = nullptr;   // The one that is capturing that node's body.
    std::uint64_t body_set = 0;     // A name for that body alone.
    std::uint64_t first_set = 0;    // That of the graph's first body, and so of its branch.
    std::map<cudaStream_t, std::uint64_t> branch_sets;
  };

  static Place& ThisPlace() {
    thread_local Place place;
    return place;
  }

  const std::string flaw_;
  std::atomic<std::uint64_t> last_set_{std::uint64_t{1} << 63};  // Far from the scenario's names.
};

}  // namespace stress_test
