// Advice belongs to managed memory's pages and not to a block, so its giver must take it back before the free.
#include <algorithm>

#include "caching_allocator/managed_allocator.hpp"
#include "rig.hpp"

namespace graph_test {
namespace {

constexpr std::size_t kAdvisedBytes = std::size_t{1} << 20U;

struct Advice {
  cudaMemoryAdvise give;
  cudaMemoryAdvise take_back;
  cudaMemRangeAttribute attribute;
  int if_given;
  int if_not;
};

Advice EachAdvice() {
  return GENERATE(
      Advice{cudaMemAdviseSetReadMostly, cudaMemAdviseUnsetReadMostly, cudaMemRangeAttributeReadMostly, 1, 0},
      Advice{cudaMemAdviseSetPreferredLocation, cudaMemAdviseUnsetPreferredLocation,
             cudaMemRangeAttributePreferredLocation, 0, cudaInvalidDeviceId},
      Advice{cudaMemAdviseSetAccessedBy, cudaMemAdviseUnsetAccessedBy, cudaMemRangeAttributeAccessedBy, 0,
             cudaInvalidDeviceId});
}

void NeedAdvice() {
  NeedDriver();
  int concurrent = 0;
  REQUIRE_CUDA(cudaDeviceGetAttribute(&concurrent, cudaDevAttrConcurrentManagedAccess, 0));
  if (concurrent == 0) SKIP("this GPU takes no advice");
}

void Advise(void* block, cudaMemoryAdvise advice) {
#if CUDART_VERSION >= 13000
  cudaMemLocation device{};
  device.type = cudaMemLocationTypeDevice;
#else
  const int device = 0;
#endif
  REQUIRE_CUDA(cudaMemAdvise(block, kAdvisedBytes, advice, device));
}

int AttributeOf(void* block, cudaMemRangeAttribute attribute) {
  int value = 0;
  REQUIRE_CUDA(cudaMemRangeGetAttribute(&value, sizeof(value), attribute, block, kAdvisedBytes));
  return value;
}

// Frees the block, and gives it to an owner on the same stream.
void PassOn(caching_allocator::CachingManagedAllocator& allocator, void* block, cudaStream_t stream) {
  REQUIRE_CUDA(allocator.ManagedFree(block));
  REQUIRE_CUDA(cudaStreamSynchronize(stream));
  void* next = nullptr;
  REQUIRE_CUDA(allocator.ManagedAllocate(&next, kAdvisedBytes, stream));
  REQUIRE(next == block);
}

TEST_CASE("The next owner of a managed block inherits advice unless it was taken back") {
  NeedAdvice();
  const caching_allocator::Options options = BinsThenHeap();
  const Advice advice = EachAdvice();
  const bool takes_back = GENERATE(false, true);
  CAPTURE(options.heap, advice.give, takes_back);
  const Stream stream = NewStream();
  caching_allocator::CachingManagedAllocator allocator(options);
  void* block = nullptr;
  REQUIRE_CUDA(allocator.ManagedAllocate(&block, kAdvisedBytes, stream.get()));
  CHECK(AttributeOf(block, advice.attribute) == advice.if_not);

  Advise(block, advice.give);
  if (takes_back) Advise(block, advice.take_back);
  PassOn(allocator, block, stream.get());
  CHECK(AttributeOf(block, advice.attribute) == (takes_back ? advice.if_not : advice.if_given));
  REQUIRE_CUDA(allocator.ManagedFree(block));
}

// CUDA cannot be asked for an attachment, so only a use shows it. It attaches whole allocations, which needs bins.
TEST_CASE("A managed block that was attached globally again serves any stream") {
  NeedDriver();
  const Stream first = NewStream();
  const Stream other = NewStream();
  const auto sum = NewOnDevice<Total>();
  caching_allocator::CachingManagedAllocator allocator;
  void* block = nullptr;
  REQUIRE_CUDA(allocator.ManagedAllocate(&block, kAdvisedBytes, first.get()));
  const Words words{static_cast<unsigned*>(block), kAdvisedBytes / sizeof(unsigned)};
  REQUIRE_CUDA(cudaStreamAttachMemAsync(first.get(), block, 0, cudaMemAttachSingle));
  REQUIRE_CUDA(Fill(first.get(), words, 1));
  REQUIRE_CUDA(cudaStreamAttachMemAsync(first.get(), block, 0, cudaMemAttachGlobal));
  PassOn(allocator, block, first.get());

  std::fill_n(words.data, words.count, 2U);
  REQUIRE_CUDA(AddTo(other.get(), sum.get(), words));
  CHECK(ReadAfter(other.get(), sum.get()) == 2 * words.count);
  REQUIRE_CUDA(allocator.ManagedFree(block));
}

}  // namespace
}  // namespace graph_test
