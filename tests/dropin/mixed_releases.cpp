// Usage: mixed-releases LIBRARY LIBRARY. Loads both into the global scope, where the first one's symbols win.
#include "tests/dropin/mixed_releases.hpp"

#include <dlfcn.h>

#include "stress/runtime/runtime.hpp"
#include "tests/dropin/require.hpp"

namespace {

using test::Require;

test::Release LoadAndUse(const char* path, const char* trace_file) {
  void* const library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr) Require(false, dlerror());
  test::Release release;
  reinterpret_cast<decltype(&UseRelease)>(dlsym(library, "UseRelease"))(trace_file, &release);
  return release;
}

}  // namespace

int main(int argc, char** argv) try {
  Require(argc == 3, "two libraries are given");
  harness::StartRuntime({harness::RuntimeKind::kSimulated});
  const test::Release first = LoadAndUse(argv[1], "first.csv");
  const test::Release second = LoadAndUse(argv[2], "second.csv");
  Require(first.options_size != second.options_size, "the releases differ in layout");
  Require(first.device_allocator != second.device_allocator, "each has its own default device allocator");
  Require(first.host_allocator != second.host_allocator, "each has its own default pinned allocator");
} catch (const std::exception& error) {
  Require(false, error.what());
}
