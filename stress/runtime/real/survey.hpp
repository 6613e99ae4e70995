// What the node has: a driver, and GPUs.
#pragma once

#include <string>

#include "stress/runtime/runtime.hpp"

namespace harness {

struct GpuSurvey {
  int count = 0;
  Hardware hardware{};
  std::string problem;         // Why there is no GPU.
  bool none_expected = false;  // No driver is installed, or the user hid every GPU.
};

/// Starts the driver, with the settings that gates need. Throws EnvironmentError if one is installed and fails.
GpuSurvey SurveyGpus();

}  // namespace harness
