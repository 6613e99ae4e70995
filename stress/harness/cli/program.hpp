#pragma once

#include <vector>

#include "stress/subjects/subject.hpp"

namespace stress {

/// The whole of allocator-stress, for any set of allocators.
int Main(int argc, const char* const* argv, const std::vector<subjects::Subject>& subjects);

}  // namespace stress
