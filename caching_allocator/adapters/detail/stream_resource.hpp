// A std::pmr resource over any of the allocators.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory_resource>

#include "../binding.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

template <typename Allocator, Placing kPlacing>
class StreamResource : public std::pmr::memory_resource {
 protected:
  // `stream` is never the null handle.
  StreamResource(Allocator& allocator, cudaStream_t stream) : binding_{&allocator, stream} {}

 private:
  void* do_allocate(std::size_t bytes, std::size_t alignment) override { return binding_.Allocate(bytes, alignment); }
  void do_deallocate(void* pointer, std::size_t /*bytes*/, std::size_t alignment) override {
    binding_.Free(pointer, alignment);
  }

  // The streams must match too, or a container would adopt a block that does not wait for its stream.
  [[nodiscard]] bool do_is_equal(const std::pmr::memory_resource& other) const noexcept override {
    const auto* const same_kind = dynamic_cast<const StreamResource*>(&other);
    return same_kind != nullptr && same_kind->binding_ == binding_;
  }

  Binding<Allocator, kPlacing> binding_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
