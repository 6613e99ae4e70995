#include "stress/subjects/hardened.hpp"

#include "caching_allocator/caching_allocator.hpp"
#include "stress/subjects/wrapper.hpp"

namespace subjects {
namespace {

using caching_allocator::CachingDeviceAllocator;
using caching_allocator::CachingHostAllocator;
using ThisRelease = Release<CachingDeviceAllocator, CachingHostAllocator, caching_allocator::Options>;
using HardenedDevice = DeviceWrapper<CachingDeviceAllocator>;
using HardenedPinned = PinnedWrapper<CachingHostAllocator>;

caching_allocator::AllocatorBase& Unwrap(Allocator& allocator) {
  if (auto* device = dynamic_cast<HardenedDevice*>(&allocator)) return device->product();
  return dynamic_cast<HardenedPinned&>(allocator).product();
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
  return dynamic_cast<const HardenedDevice*>(&allocator) != nullptr ||
         dynamic_cast<const HardenedPinned*>(&allocator) != nullptr;
}

caching_allocator::Statistics StatisticsOf(Allocator& allocator) { return Unwrap(allocator).GetStatistics(); }

const char* Validate(Allocator& allocator) { return PoolOf(Unwrap(allocator))->Validate(); }

}  // namespace subjects
