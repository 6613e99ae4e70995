// Lets a few threads work side by side, or one work alone. Unlike std::shared_mutex, it cannot starve the one.
#pragma once

#include <array>
#include <cstddef>
#include <mutex>

#include "../../version.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

class Turns {
  static constexpr std::size_t kSideBySide = 4;

 public:
  using Turn = std::unique_lock<std::mutex>;

  [[nodiscard]] Turn Share() {
    for (std::mutex& mutex : mutexes_) {
      if (Turn turn{mutex, std::try_to_lock}) return turn;
    }
    return Turn(mutexes_.front());
  }

  [[nodiscard]] std::array<Turn, kSideBySide> Alone() {
    std::array<Turn, kSideBySide> turns;
    for (std::size_t index = 0; index < kSideBySide; ++index) turns[index] = Turn(mutexes_[index]);
    return turns;
  }

 private:
  std::array<std::mutex, kSideBySide> mutexes_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
