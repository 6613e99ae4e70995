// cub::CachingDeviceAllocator, whichever class that name stands for.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <optional>

#include "tests/differential/program.hpp"

namespace differential {

/// With no `device`, a call goes to the overload that takes none.
class Allocator {
 public:
  virtual ~Allocator() = default;
  virtual cudaError_t Allocate(std::optional<int> device, void** block, std::size_t bytes, cudaStream_t stream) = 0;
  virtual cudaError_t Free(std::optional<int> device, void* block) = 0;
  virtual cudaError_t Flush() = 0;
  virtual cudaError_t SetCap(std::size_t bytes) = 0;
};

// One for each compilation of allocator.cpp.
std::unique_ptr<Allocator> MakeCub(const Settings& settings);
std::unique_ptr<Allocator> MakeCubPerThread(const Settings& settings);
std::unique_ptr<Allocator> MakeOverlay(const Settings& settings);
std::unique_ptr<Allocator> MakeOverlayPerThread(const Settings& settings);

}  // namespace differential
