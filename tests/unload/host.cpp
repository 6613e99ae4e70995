// Usage: unloading-host PLUGIN. A thread, and then a graph, outlives the plugin whose allocator it used.
#include <dlfcn.h>

#include <exception>
#include <thread>

#include "caching_allocator/device_allocator.hpp"
#include "stress/runtime/runtime.hpp"
#include "tests/dropin/require.hpp"

namespace {

using test::Require;

void* Load(const char* path) {
  void* const plugin = dlopen(path, RTLD_NOW);
  if (plugin == nullptr) Require(false, dlerror());
  return plugin;
}

// With this program's copy of the allocator's code, which then waits for the thread's exit.
void UseOnOwnStreamAndClose(const char* path) {
  void* const plugin = Load(path);
  auto* allocator =
      reinterpret_cast<caching_allocator::CachingDeviceAllocator* (*)()>(dlsym(plugin, "PluginsAllocator"))();
  void* block = nullptr;
  Require(allocator->DeviceAllocate(&block, 256, cudaStreamPerThread) == cudaSuccess, "the thread allocates");
  Require(allocator->DeviceFree(block) == cudaSuccess && dlclose(plugin) == 0, "it frees, and the plugin closes");
}

void LoadUseAndClose(const char* path, cudaStream_t stream) {
  void* const plugin = Load(path);
  Require(reinterpret_cast<bool (*)(cudaStream_t)>(dlsym(plugin, "UseTemporary"))(stream), "the plugin allocates");
  Require(dlclose(plugin) == 0, "the plugin closes");
}

}  // namespace

int main(int argc, char** argv) try {
  Require(argc == 2, "a plugin is given");
  harness::StartRuntime({harness::RuntimeKind::kSimulated});
  cudaStream_t stream = nullptr;
  Require(cudaStreamCreate(&stream) == cudaSuccess, "a stream is made");

  std::thread(UseOnOwnStreamAndClose, argv[1]).join();
  LoadUseAndClose(argv[1], stream);
  Require(dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD) == nullptr, "without a capture the plugin really unloads");
  Require(harness::OutstandingResources().device_blocks == 0, "its memory goes with it");

  for (int round = 0; round < 10; ++round) {
    cudaGraph_t graph = nullptr;
    Require(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess, "a capture begins");
    LoadUseAndClose(argv[1], stream);
    Require(cudaStreamEndCapture(stream, &graph) == cudaSuccess, "the capture ends");
    Require(cudaGraphDestroy(graph) == cudaSuccess, "the graph is destroyed");
  }
  Require(harness::OutstandingResources().device_blocks == 1, "each graph reuses the block of the one before");
} catch (const std::exception& error) {
  Require(false, error.what());
}
