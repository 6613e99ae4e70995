// Usage: default-pair PLUGIN... Checks that each shares the program's default pair, which outlasts every static object.
#include <dlfcn.h>

#include "caching_allocator/default_allocators.hpp"
#include "stress/runtime/runtime.hpp"
#include "tests/dropin/require.hpp"

namespace {

using caching_allocator::DefaultDeviceAllocator;
using caching_allocator::DefaultHostAllocator;
using test::Require;

// Made before the pair, so it would be destroyed after a pair that had destructors.
struct LateOwner {
  void* device = nullptr;
  void* host = nullptr;

  ~LateOwner() {
    Require(DefaultDeviceAllocator().DeviceFree(device) == cudaSuccess, "device memory can be freed at exit");
    Require(DefaultHostAllocator().HostFree(host) == cudaSuccess, "pinned memory can be freed at exit");
    Require(DefaultDeviceAllocator().cached_bytes[0].free == 256, "the smallest bin is 256 B");
    Require(DefaultHostAllocator().cached_bytes.free == 8U << 20U, "bins double, and go beyond CUB's cap");
  }
};

// And the list through which allocators free each other's blocks.
bool SharesThePair(const char* path) {
  void* const plugin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  Require(plugin != nullptr, "the plugin loads");
  const auto is_default_pair =
      reinterpret_cast<bool (*)(const void*, const void*, const void*)>(dlsym(plugin, "IsDefaultPair"));
  const bool shared =
      is_default_pair(&DefaultDeviceAllocator(), &DefaultHostAllocator(), &caching_allocator::detail::AllPeers());
  dlclose(plugin);
  return shared;
}

}  // namespace

int main(int argc, char** argv) try {
  Require(argc > 1, "plugins are given");
  harness::StartRuntime({harness::RuntimeKind::kSimulated});
  static LateOwner owner;
  for (int index = 1; index < argc; ++index) Require(SharesThePair(argv[index]), "the plugin shares the pair");
  Require(DefaultDeviceAllocator().DeviceAllocate(&owner.device, 1) == cudaSuccess, "device memory is given");
  Require(DefaultHostAllocator().HostAllocate(&owner.host, 5U << 20U) == cudaSuccess, "pinned memory is given");
} catch (const std::exception& error) {
  Require(false, error.what());
}
