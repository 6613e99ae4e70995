// Where a command's results go.
#pragma once

#include <optional>
#include <string>

#include "stress/bench/settings.hpp"
#include "stress/common/output.hpp"

namespace bench {

struct Outputs {
  /// Checks all that the settings name, before any work is done, and changes none. Throws std::runtime_error.
  explicit Outputs(const Settings& settings);

  /// Prints on standard output or, if one of the files goes there, on standard error.
  void Show(const std::string& text) const;

  std::optional<stress::Output> json, svg, peaks_svg, html, trace;
};

}  // namespace bench
