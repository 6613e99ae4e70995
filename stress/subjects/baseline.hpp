// What the baseline offers beyond a Config.
#pragma once

#include <cstddef>
#include <memory>

#include "stress/subjects/subject.hpp"

namespace subjects {

/// Its device allocator, with that max_total_bytes. Null if the build has no baseline.
std::unique_ptr<Allocator> MakeLimitedBaseline(const Config& config, std::size_t max_total_bytes);

}  // namespace subjects
