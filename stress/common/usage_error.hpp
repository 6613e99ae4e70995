#pragma once

#include <stdexcept>

namespace stress {

/// The command line is wrong. The message says how.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace stress
