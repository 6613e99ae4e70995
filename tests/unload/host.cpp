// Usage: unloading-host graph | thread | own | default | fork | block | loader PLUGIN [EARLIER_PLUGIN]
// Something outlives a plugin that used an allocator.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <exception>
#include <functional>
#include <future>
#include <map>
#include <optional>
#include <string>
#include <thread>

#include "caching_allocator/device_allocator.hpp"
#include "stress/runtime/runtime.hpp"
#include "tests/dropin/require.hpp"

namespace {

using caching_allocator::CachingDeviceAllocator;
using test::Require;

class Plugin {
 public:
  explicit Plugin(const char* path) : handle_(dlopen(path, RTLD_NOW)) {
    if (handle_ == nullptr) Require(false, dlerror());
  }
  Plugin(const Plugin&) = delete;
  Plugin& operator=(const Plugin&) = delete;
  ~Plugin() { Require(dlclose(handle_) == 0, "the plugin closes"); }

  [[nodiscard]] CachingDeviceAllocator* Allocator(const char* function = "PluginsAllocator") const {
    return reinterpret_cast<CachingDeviceAllocator* (*)()>(dlsym(handle_, function))();
  }

  void Call(const char* function) const { reinterpret_cast<void (*)()>(dlsym(handle_, function))(); }

  [[nodiscard]] auto BlockFunction(const char* name) const {
    return reinterpret_cast<void* (*)(void*)>(dlsym(handle_, name));
  }

  void Use(CachingDeviceAllocator* allocator, cudaStream_t stream) const {
    const auto use = reinterpret_cast<bool (*)(CachingDeviceAllocator*, cudaStream_t)>(dlsym(handle_, "UseTemporary"));
    Require(use(allocator, stream), "the plugin allocates");
  }

 private:
  void* handle_;
};

std::optional<Plugin> earlier;
std::function<void()> while_plugin_loads;

bool IsLoaded(const char* path) { return dlopen(path, RTLD_NOW | RTLD_NOLOAD) != nullptr; }

void Use(CachingDeviceAllocator& allocator, cudaStream_t stream) {
  void* block = nullptr;
  Require(allocator.DeviceAllocate(&block, 5000, stream) == cudaSuccess, "the program allocates");
  Require(allocator.DeviceFree(block) == cudaSuccess, "the program frees");
}

void UsePluginsAllocator(const char* path, cudaStream_t stream) {
  const Plugin plugin(path);
  plugin.Use(plugin.Allocator(), stream);
}

void GraphOutlivesPlugin(const char* path, cudaStream_t stream) {
  UsePluginsAllocator(path, stream);
  Require(!IsLoaded(path), "without a capture the plugin really unloads");
  Require(harness::OutstandingResources().device_blocks == 0, "its memory goes with it");
  for (int round = 0; round < 10; ++round) {
    cudaGraph_t graph = nullptr;
    Require(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess, "a capture begins");
    UsePluginsAllocator(path, stream);
    Require(cudaStreamEndCapture(stream, &graph) == cudaSuccess, "the capture ends");
    Require(cudaGraphDestroy(graph) == cudaSuccess, "the graph is destroyed");
  }
  Require(harness::OutstandingResources().device_blocks == 1, "each graph reuses the block of the one before");
}

void ThreadOutlivesPlugin(const char* path, cudaStream_t /*stream*/) {
  std::thread([path] {
    if (earlier) Use(*earlier->Allocator(), cudaStreamPerThread);
    Use(*Plugin(path).Allocator(), cudaStreamPerThread);
  }).join();
}

void OwnAllocatorOutlivesItsFirstUser(const char* path, cudaStream_t stream) {
  CachingDeviceAllocator allocator;
  Plugin(path).Use(&allocator, stream);
  Require(!IsLoaded(path), "the plugin really unloads");
  Use(allocator, stream);
}

void DefaultAllocatorOutlivesItsMaker(const char* path, cudaStream_t stream) {
  if (earlier) earlier->Call("PluginsMakeDefaultHostAllocator");
  CachingDeviceAllocator* allocator = Plugin(path).Allocator("PluginsDefaultAllocator");
  Use(*allocator, stream);
}

// Closing a library removes the fork handlers that it has registered.
void ForkAfterFirstUserHasGone(const char* path, cudaStream_t stream) {
  UsePluginsAllocator(path, stream);
  CachingDeviceAllocator& allocator = *earlier.value().Allocator();
  Use(allocator, stream);
  if (fork() == 0) _exit(allocator.FreeAllCached() == cudaErrorInitializationError ? 0 : 1);
  int status = -1;
  Require(wait(&status) > 0 && status == 0, "the child knows that it has inherited the allocator");
}

void BlockOutlivesPlugin(const char* path, cudaStream_t /*stream*/) {
  void* const block = Plugin(path).BlockFunction("PluginsAllocate")(nullptr);
  Require(block != nullptr, "the plugin allocates");
  Require(earlier.value().BlockFunction("PluginsFree")(block) == nullptr, "another plugin frees the block");
  Require(harness::OutstandingResources().device_blocks == 0, "its memory is released");
}

// A library's initialiser runs under the dynamic loader's lock, and may wait for a thread that makes an allocator.
void AllocatorIsMadeWhilePluginLoads(const char* path, cudaStream_t /*stream*/) {
  std::promise<void> loading;
  const std::future<void> is_loading = loading.get_future();
  const std::future<void*> made =
      std::async(std::launch::async, [&, make = earlier.value().BlockFunction("PluginsFree")] {
        is_loading.wait();
        return make(nullptr);
      });
  bool was_made = false;
  while_plugin_loads = [&] {
    loading.set_value();
    was_made = made.wait_for(std::chrono::seconds(20)) == std::future_status::ready;  // Only a deadlock takes so long.
  };
  const Plugin plugin(path);
  Require(was_made, "the constructor does not wait for the loader");
}

}  // namespace

extern "C" [[gnu::visibility("default")]] void WhilePluginLoads() {
  if (while_plugin_loads) while_plugin_loads();
}

int main(int argc, char** argv) try {
  Require(argc == 3 || argc == 4, "a case and a plugin are given");
  const std::map<std::string, void (*)(const char*, cudaStream_t)> cases = {
      {"graph", GraphOutlivesPlugin},
      {"thread", ThreadOutlivesPlugin},
      {"own", OwnAllocatorOutlivesItsFirstUser},
      {"default", DefaultAllocatorOutlivesItsMaker},
      {"fork", ForkAfterFirstUserHasGone},
      {"block", BlockOutlivesPlugin},
      {"loader", AllocatorIsMadeWhilePluginLoads}};
  harness::StartRuntime({harness::RuntimeKind::kSimulated});
  cudaStream_t stream = nullptr;
  Require(cudaStreamCreate(&stream) == cudaSuccess, "a stream is made");
  if (argc == 4) earlier.emplace(argv[3]);
  cases.at(argv[1])(argv[2], stream);
  earlier.reset();
} catch (const std::exception& error) {
  Require(false, error.what());
}
