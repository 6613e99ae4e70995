// The functions that a program is given when it looks up the driver's. They stay valid from one back end to the next.
#pragma once

#include <string_view>

namespace harness {

/// Null unless driver_calls.def has the symbol with the signature that this version of CUDA gives it.
void* FindDriverEntryPoint(std::string_view symbol, int version);

}  // namespace harness
