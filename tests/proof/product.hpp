// The allocators under proof. Only product.cpp sees their code, so a mutant costs one compilation and one link.
#pragma once

#include <cstddef>
#include <memory>

#include "caching_allocator/options.hpp"
#include "caching_allocator/statistics.hpp"
#include "stress/subjects/subject.hpp"

namespace proof {

using caching_allocator::Options;
using subjects::Memory;

class Product : public subjects::Allocator {
 public:
  /// Pinned memory ignores the device.
  virtual cudaError_t AllocateOn(int device, void** pointer, std::size_t bytes, cudaStream_t stream) = 0;
  virtual caching_allocator::Statistics GetStatistics() = 0;
};

std::unique_ptr<Product> MakeProduct(Memory memory, const Options& options);
/// Through the constructor that CUB has.
std::unique_ptr<Product> MakeProduct(Memory memory, const subjects::Config& config);

}  // namespace proof
