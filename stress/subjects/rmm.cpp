#include "stress/subjects/rmm.hpp"

#ifdef SUBJECT_RMM_MISSING

namespace subjects {

const char* WhyRmmIsMissing() { return SUBJECT_RMM_MISSING; }
std::unique_ptr<Allocator> MakeRmmPool(Allocator& /*upstream*/) { return nullptr; }
std::unique_ptr<Allocator> MakeRmmArena(Allocator& /*upstream*/, std::size_t /*bytes*/) { return nullptr; }

}  // namespace subjects

#else

#include <rmm/mr/arena_memory_resource.hpp>
#include <rmm/mr/callback_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

#include "stress/common/cuda.hpp"

namespace subjects {
namespace {

rmm::mr::callback_memory_resource AsResource(Allocator& upstream) {
  const auto allocate = [&upstream](std::size_t bytes, cuda::stream_ref stream, void* /*argument*/) {
    void* pointer = nullptr;
    stress::Require(upstream.Allocate(&pointer, bytes, stream.get()), "an allocation for RMM");
    return pointer;
  };
  const auto free = [&upstream](void* pointer, std::size_t bytes, cuda::stream_ref stream, void* /*argument*/) {
    upstream.FreeBlock({pointer, bytes, stream.get()});
  };
  return {allocate, free};
}

template <typename Resource>
class RmmAllocator final : public Allocator {
 public:
  RmmAllocator(Allocator& upstream, std::size_t bytes) : resource_(AsResource(upstream), bytes) {}

  cudaError_t Allocate(void** pointer, std::size_t bytes, cudaStream_t stream) override {
    *pointer = resource_.allocate(cuda::stream_ref(stream), bytes, rmm::CUDA_ALLOCATION_ALIGNMENT);
    return cudaSuccess;
  }
  cudaError_t Free(int /*device*/, void* /*pointer*/) override { return cudaErrorNotSupported; }  // It needs a size.
  cudaError_t FreeBlock(const Block& block) override {
    resource_.deallocate(cuda::stream_ref(block.stream), block.pointer, block.bytes, rmm::CUDA_ALLOCATION_ALIGNMENT);
    return cudaSuccess;
  }

 private:
  Resource resource_;
};

}  // namespace

const char* WhyRmmIsMissing() { return ""; }

std::unique_ptr<Allocator> MakeRmmPool(Allocator& upstream) {
  return std::make_unique<RmmAllocator<rmm::mr::pool_memory_resource> >(upstream, 0);
}

std::unique_ptr<Allocator> MakeRmmArena(Allocator& upstream, std::size_t bytes) {
  return std::make_unique<RmmAllocator<rmm::mr::arena_memory_resource> >(upstream, bytes);
}

}  // namespace subjects

#endif
