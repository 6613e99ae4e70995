#include "stress/subjects/hardened.hpp"

#include "caching_allocator/caching_allocator.hpp"
#include "stress/subjects/wrapper.hpp"

namespace subjects {
namespace {

using caching_allocator::CachingDeviceAllocator;
using caching_allocator::CachingHostAllocator;
using caching_allocator::CachingManagedAllocator;
using ThisRelease =
    Release<CachingDeviceAllocator, CachingHostAllocator, CachingManagedAllocator, caching_allocator::Options>;

template <typename... Products>
bool WrapsOneOf(const Allocator& allocator) {
  return (... || (dynamic_cast<const Wrapper<Products>*>(&allocator) != nullptr));
}

caching_allocator::AllocatorBase& Unwrap(Allocator& allocator) {
  if (auto* device = dynamic_cast<Wrapper<CachingDeviceAllocator>*>(&allocator)) return device->product();
  if (auto* pinned = dynamic_cast<Wrapper<CachingHostAllocator>*>(&allocator)) return pinned->product();
  return dynamic_cast<Wrapper<CachingManagedAllocator>&>(allocator).product();
}

}  // namespace

Subject Hardened() { return ThisRelease::Describe("hardened", "this project's device and pinned allocators"); }

std::unique_ptr<Allocator> MakeHardened(Memory memory, const caching_allocator::Options& options) {
  return ThisRelease::Construct(memory, options);
}

const char* FindProblem(const Config& config) {
  return CachingDeviceAllocator(ThisRelease::ToOptions(config)).ConfigurationError();
}

bool IsHardened(const Allocator& allocator) {
  return WrapsOneOf<CachingDeviceAllocator, CachingHostAllocator, CachingManagedAllocator>(allocator);
}

caching_allocator::Statistics StatisticsOf(Allocator& allocator) { return Unwrap(allocator).GetStatistics(); }

cudaError_t AddObserver(Allocator& allocator, const std::shared_ptr<caching_allocator::Observer>& observer) {
  return Unwrap(allocator).AddObserver(observer);
}

const char* Validate(Allocator& allocator) { return PoolOf(Unwrap(allocator))->Validate(); }

}  // namespace subjects
