// Usage: unloading-host PLUGIN. A graph outlives the plugin that allocated in its capture.
#include <dlfcn.h>

#include <exception>

#include "stress/runtime/runtime.hpp"
#include "tests/dropin/require.hpp"

namespace {

using test::Require;

void LoadUseAndClose(const char* path, cudaStream_t stream) {
  void* const plugin = dlopen(path, RTLD_NOW);
  if (plugin == nullptr) Require(false, dlerror());
  Require(reinterpret_cast<bool (*)(cudaStream_t)>(dlsym(plugin, "UseTemporary"))(stream), "the plugin allocates");
  Require(dlclose(plugin) == 0, "the plugin closes");
}

}  // namespace

int main(int argc, char** argv) try {
  Require(argc == 2, "a plugin is given");
  harness::StartRuntime({harness::RuntimeKind::kSimulated});
  cudaStream_t stream = nullptr;
  Require(cudaStreamCreate(&stream) == cudaSuccess, "a stream is made");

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
