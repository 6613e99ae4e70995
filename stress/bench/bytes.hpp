#pragma once

#include <cstddef>

namespace bench {

inline constexpr std::size_t kKiB = 1024;
inline constexpr std::size_t kMiB = kKiB * kKiB;
inline constexpr std::size_t kGiB = kKiB * kMiB;

}  // namespace bench
