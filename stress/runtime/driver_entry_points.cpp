#include "stress/runtime/driver_entry_points.hpp"

#include "stress/runtime/accounted_calls.hpp"
#include "stress/runtime/interception.hpp"

namespace harness {
namespace {

// NOLINTBEGIN(bugprone-macro-parentheses)
#define HARNESS_DRIVER_CALL(name, suffix, first, last, parameters, arguments)                                   \
  CUresult Enter##name##suffix parameters {                                                                     \
    return EntryPoint("cu" #name, [](auto... given) { return AccountedCalls().Cu##name(given...); }) arguments; \
  }
#include "stress/runtime/driver_calls.def"
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace

void* FindDriverEntryPoint(std::string_view symbol, int version) {
#define HARNESS_DRIVER_CALL(name, suffix, first, last, parameters, arguments) \
  if (symbol == "cu" #name && version >= (first) && version <= (last))        \
    return reinterpret_cast<void*>(Enter##name##suffix);
#include "stress/runtime/driver_calls.def"
  return nullptr;
}

}  // namespace harness
