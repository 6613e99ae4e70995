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

std::unique_ptr<Allocator> MakeWithDecay(Memory memory, const Config& config) {
  if (!config.decay_ms) return ThisRelease::Make(memory, config);
  caching_allocator::Options options = ThisRelease::ToOptions(config);
  options.decay_ms = *config.decay_ms;
  return MakeHardened(memory, options);
}

}  // namespace

// Release describes only what a baseline's older headers have too.
Subject Hardened() {
  Subject subject = ThisRelease::Describe("hardened", "this project's device and pinned allocators");
  subject.has_decay = true;
  subject.make = MakeWithDecay;
  subject.join_graph_set = JoinGraphSet;
  return subject;
}

std::unique_ptr<Allocator> MakeHardened(Memory memory, const caching_allocator::Options& options) {
  return ThisRelease::Construct(memory, options);
}

const char* FindProblem(const Config& config) {
  return CachingDeviceAllocator(ThisRelease::ToOptions(config)).ConfigurationError();
}

std::uint64_t WithLabel(const char* name, const std::function<std::uint64_t()>& work) {
  const caching_allocator::ScopedLabel label(name);
  return work();
}

bool IsHardened(const Allocator& allocator) {
  return WrapsOneOf<CachingDeviceAllocator, CachingHostAllocator, CachingManagedAllocator>(allocator);
}

caching_allocator::Statistics StatisticsOf(Allocator& allocator) { return Unwrap(allocator).GetStatistics(); }

cudaError_t AddObserver(Allocator& allocator, const std::shared_ptr<caching_allocator::Observer>& observer) {
  return Unwrap(allocator).AddObserver(observer);
}

cudaError_t Reserve(Allocator& allocator, std::size_t bytes, cudaStream_t stream) {
  return Unwrap(allocator).Reserve(bytes, stream);
}

cudaError_t JoinGraphSet(Allocator& allocator, cudaStream_t stream, std::uint64_t set) {
  return Unwrap(allocator).JoinGraphSet(stream, set);
}

const char* Validate(Allocator& allocator) { return PoolOf(Unwrap(allocator))->Validate(); }

}  // namespace subjects
