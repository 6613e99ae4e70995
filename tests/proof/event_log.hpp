#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace proof {

/// What a script did, for whoever has to find out why it failed.
class EventLog {
 public:
  /// `what` must outlive the log.
  void Add(std::string_view what, const void* block = nullptr, cudaStream_t stream = nullptr) {
    lines_.push_back({what, block, stream});
  }

  /// Numbers blocks by address and streams by handle, in the order in which they appear.
  [[nodiscard]] std::string Print() const {
    std::vector<const void*> blocks;
    std::vector<const void*> streams;
    std::string text;
    for (const Line& line : lines_) {
      text += line.what;
      if (line.block != nullptr) text += ", block " + Number(line.block, blocks);
      if (line.stream != nullptr) text += ", stream " + StreamName(line.stream, streams);
      text += '\n';
    }
    return text;
  }

 private:
  struct Line {
    std::string_view what;
    const void* block;
    cudaStream_t stream;
  };

  static std::string Number(const void* handle, std::vector<const void*>& seen) {
    const auto index = std::find(seen.begin(), seen.end(), handle) - seen.begin();
    if (seen.begin() + index == seen.end()) seen.push_back(handle);
    return std::to_string(index);
  }

  static std::string StreamName(cudaStream_t stream, std::vector<const void*>& seen) {
    if (stream == cudaStreamLegacy) return "legacy";
    return stream == cudaStreamPerThread ? "per-thread" : Number(stream, seen);
  }

  std::vector<Line> lines_;
};

}  // namespace proof
