// With SUBJECT_BASELINE_DIR, this is compiled against the headers in that folder, in a namespace of their own.
#include "stress/subjects/wrapper.hpp"

#ifdef SUBJECT_BASELINE_DIR
#include "caching_allocator/caching_allocator.hpp"
#endif

namespace subjects {

std::optional<Subject> Baseline() {
#ifdef SUBJECT_BASELINE_DIR
  namespace other = CACHING_ALLOCATOR_NAMESPACE;
  using OtherRelease = Release<other::CachingDeviceAllocator, other::CachingHostAllocator, other::Options>;
  return OtherRelease::Describe("baseline", "this project's allocators, from the headers in " SUBJECT_BASELINE_DIR);
#else
  return std::nullopt;
#endif
}

}  // namespace subjects
