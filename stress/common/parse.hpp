// The last step of reading a command line, for both programs.
#pragma once

#include <CLI/CLI.hpp>

#include "stress/common/usage_error.hpp"

namespace stress {

/// False if it printed the help instead. Throws UsageError.
inline bool Parse(CLI::App& app, int argc, const char* const* argv) {
  try {
    app.parse(argc, argv);
    return true;
  } catch (const CLI::Success& help) {
    app.exit(help);
    return false;
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
}

}  // namespace stress
