// Watches each allocate and free, for the debugging features. With all of them off it costs one branch.
#pragma once

#include <array>
#include <cstdio>

#include "../options.hpp"
#include "pool.hpp"

namespace caching_allocator::detail {

class Inspector {
 public:
  Inspector(const Options& options, bool pinned, const bool& debug)
      : options_(options), kind_(pinned ? "pinned" : "device"), debug_(debug) {}

  [[nodiscard]] bool IsActive() const { return debug_; }

  // The block is not published yet.
  void Allocated(const Request& request, const Block& block) const {
    Log("%s allocate %p: %zu of %zu bytes, stream %p", kind_, block.address, block.requested, block.bytes,
        static_cast<void*>(request.stream));
  }

  void Failed(const Request& request, cudaError_t error) const {
    Log("%s allocate of %zu bytes failed: %s", kind_, request.bytes, cudaGetErrorName(error));
  }

  // The block is claimed, and not yet freed. `stream` is FreeAsync's, or null.
  void Freeing(const Block& block, cudaStream_t stream) const {
    Log("%s free %p: %zu bytes, stream %p", kind_, block.address, block.bytes,
        static_cast<void*>(stream != nullptr ? stream : block.owner.stream));
  }

 private:
  template <typename... Arguments>
  void Log(const char* format, Arguments... arguments) const noexcept {
    std::array<char, 256> line{};
    (void)std::snprintf(line.data(), line.size(), format, arguments...);
    if (!options_.log) return (void)std::fprintf(stderr, "caching_allocator: %s\n", line.data());
    try {
      options_.log(line.data());
    } catch (...) {  // NOLINT(bugprone-empty-catch): a broken sink must not lose a block.
    }
  }

  const Options& options_;
  const char* const kind_;
  const bool& debug_;
};

}  // namespace caching_allocator::detail
