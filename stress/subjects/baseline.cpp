// With SUBJECT_BASELINE_DIR, this is compiled against the headers in that folder, in a namespace of their own.
#include "stress/subjects/baseline.hpp"

#include "stress/subjects/wrapper.hpp"

#ifdef SUBJECT_BASELINE_DIR
#include "caching_allocator/caching_allocator.hpp"
#endif

namespace subjects {

#ifdef SUBJECT_BASELINE_DIR

namespace other = CACHING_ALLOCATOR_NAMESPACE;
using OtherRelease =
    Release<other::CachingDeviceAllocator, other::CachingHostAllocator, other::CachingManagedAllocator, other::Options>;

std::optional<Subject> Baseline() {
  return OtherRelease::Describe("baseline", "this project's allocators, from the headers in " SUBJECT_BASELINE_DIR);
}

std::unique_ptr<Allocator> MakeLimitedBaseline(const Config& config, std::size_t max_total_bytes) {
  other::Options options = OtherRelease::ToOptions(config);
  options.max_total_bytes = max_total_bytes;
  return OtherRelease::Construct(Memory::kDevice, options);
}

#else

std::optional<Subject> Baseline() { return std::nullopt; }
std::unique_ptr<Allocator> MakeLimitedBaseline(const Config& /*config*/, std::size_t /*max_total_bytes*/) {
  return nullptr;
}

#endif

}  // namespace subjects
