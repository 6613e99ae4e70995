// A libcuda.so.1 that is installed, and whose start fails with the error in FAKE_DRIVER_ERROR.
#include <cstdlib>
#include <string>

// NOLINTBEGIN(readability-identifier-naming): the driver's names.
extern "C" int cuInit(unsigned /*flags*/) {
  const char* error = std::getenv("FAKE_DRIVER_ERROR");
  return std::stoi(error != nullptr ? error : "999");
}

extern "C" int cuGetErrorString(int /*error*/, const char** text) {
  *text = "the driver's own words";
  return 0;
}
// NOLINTEND(readability-identifier-naming)
