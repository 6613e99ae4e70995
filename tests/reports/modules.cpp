// Labelled modules that use the default pair. Usage: leaky-modules simulated|cuda STORY, where Run lists the stories.
#include <cstdlib>
#include <memory>
#include <new>
#include <vector>

#include "caching_allocator/adapters/pmr.hpp"
#include "caching_allocator/buffer.hpp"
#include "caching_allocator/caching_allocator.hpp"
#include "caching_allocator/compat/notcub.hpp"
#include "caching_allocator/default_allocators.hpp"
#include "tests/reports/program.hpp"

namespace {

using caching_allocator::ScopedLabel;
using Buffer = caching_allocator::DeviceBuffer<char>;

constexpr std::size_t kMiB = std::size_t{1} << 20U;

thread_local bool host_is_full = false;
std::unique_ptr<Buffer> geometry;  // Freed by a static destructor, so it is no leak.

Buffer AllocateAs(const char* module, std::size_t bytes) {
  const ScopedLabel label(module);
  return {caching_allocator::DefaultDeviceAllocator(), bytes, nullptr};
}

void RunOutOfDeviceMemory() {
  const Buffer kept = AllocateAs("geometry", 1024 * kMiB);
  for (std::vector<Buffer> leaked;;) {
    const Buffer clusters = AllocateAs("clustering", 64 * kMiB);
    leaked.push_back(AllocateAs("tracking", 512 * kMiB));
  }
}

void LeakPinnedMemory() {
  geometry = std::make_unique<Buffer>(AllocateAs("geometry", kMiB));
  const ScopedLabel label("tracking");
  void* block = nullptr;
  static_cast<void>(caching_allocator::DefaultHostAllocator().HostAllocate(&block, kMiB));
}

// From the failure on, operator new throws.
template <typename Allocate>
void FailWithFullHost(Allocate allocate) {
  struct Filler : caching_allocator::Observer {
    bool OnOutOfMemory(const caching_allocator::FailureEvent& /*request*/) override {
      host_is_full = true;
      return false;
    }
  };
  caching_allocator::Options options;
  options.max_total_bytes = 2 * kMiB;
  notcub::CachingDeviceAllocator allocator(options);
  const ScopedLabel label("tracking");
  const Buffer held(allocator, 2 * kMiB, nullptr);
  static_cast<void>(allocator.AddObserver(std::make_shared<Filler>()));
  try {
    allocate(allocator);
  } catch (...) {
    host_is_full = false;
    throw;
  }
}

void Run(std::string_view story) {
  void* block = nullptr;
  if (story == "run-out") RunOutOfDeviceMemory();
  if (story == "leak") LeakPinnedMemory();
  if (story == "buffer") FailWithFullHost([](auto& from) { const Buffer buffer(from, kMiB, nullptr); });
  if (story == "cms") FailWithFullHost([&](auto& from) { from.DeviceAllocate(&block, kMiB); });
  if (story == "adapter")
    FailWithFullHost([&](auto& from) { block = caching_allocator::DevicePmrResource(from).allocate(kMiB); });
}

}  // namespace

void* operator new(std::size_t bytes) {
  void* const memory = host_is_full ? nullptr : std::malloc(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

int main(int argc, char** argv) { return reports_test::Main(argc, argv, Run); }
