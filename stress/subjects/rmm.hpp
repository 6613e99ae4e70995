// RMM's two suballocators of device memory. Only rmm.cpp sees RMM's headers, which bring a CCCL of their own.
#pragma once

#include <cstddef>
#include <memory>

#include "stress/subjects/subject.hpp"

namespace subjects {

/// Why this build lacks RMM, or empty. The two functions below give null in such a build.
const char* WhyRmmIsMissing();

// Both take their memory from `upstream`, which must outlive them. They offer only Allocate and FreeBlock, and throw
// where RMM does.
/// It starts empty, and grows as it needs to.
std::unique_ptr<Allocator> MakeRmmPool(Allocator& upstream);
/// It takes all its bytes at once.
std::unique_ptr<Allocator> MakeRmmArena(Allocator& upstream, std::size_t bytes);

}  // namespace subjects
