// What both programs do as they start.
#pragma once

#include <string>
#include <string_view>

namespace stress {

/// The release: "1.2.3".
std::string ProgramVersion();

/// Unsets the variables that configure the library, and says so on standard error if any was set. They were exported
/// for another program: here they would change what is tested, and write over that program's trace. Call it before
/// starting a thread or a child.
void IgnoreExportedSettings(std::string_view program);

}  // namespace stress
