// Two observers: one registers the driver's memory with a network library, and one sheds load when memory runs out.
//
//   nvcc -std=c++17 -I FOLDER_HOLDING_caching_allocator observers.cpp && ./a.out
#include <cstdio>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>

#include "caching_allocator/caching_allocator.hpp"
#include "caching_allocator/default_allocators.hpp"

namespace {

using caching_allocator::CachingDeviceAllocator;

constexpr std::size_t kMiB = std::size_t{1} << 20U;

void Check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

// A real one would also call its library, such as ncclCommRegister and ncclCommDeregister, and keep the handles.
class Registrar : public caching_allocator::Observer {
 public:
  [[nodiscard]] bool WatchesBlocks() const noexcept override { return false; }

  void OnReserve(const caching_allocator::DriverEvent& memory) override {
    const std::scoped_lock lock(mutex_);
    registered_[memory.pointer] = memory.bytes;
  }

  void OnRelease(const caching_allocator::DriverEvent& memory) override {
    const std::scoped_lock lock(mutex_);
    registered_.erase(memory.pointer);
  }

  std::size_t Bytes() {
    const std::scoped_lock lock(mutex_);
    std::size_t bytes = 0;
    for (const auto& range : registered_) bytes += range.second;
    return bytes;
  }

 private:
  std::mutex mutex_;
  std::map<void*, std::size_t> registered_;  // Guarded by mutex_.
};

// Results that are worth keeping, but can be computed again.
class SpareResults : public caching_allocator::Observer {
 public:
  explicit SpareResults(CachingDeviceAllocator& allocator) : allocator_(allocator) {}

  void Keep(void* block) {
    const std::scoped_lock lock(mutex_);
    blocks_.push_back(block);
  }

  // False if there is none. The free runs observers too, so it is made without the lock.
  bool DropOldest() {
    std::unique_lock lock(mutex_);
    if (blocks_.empty()) return false;
    void* block = blocks_.front();
    blocks_.pop_front();
    lock.unlock();
    return allocator_.DeviceFree(block) == cudaSuccess;
  }

  [[nodiscard]] bool WatchesBlocks() const noexcept override { return false; }
  bool OnOutOfMemory(const caching_allocator::FailureEvent& /*request*/) override { return DropOldest(); }

 private:
  CachingDeviceAllocator& allocator_;
  std::mutex mutex_;
  std::deque<void*> blocks_;  // Guarded by mutex_.
};

bool Run() {
  caching_allocator::Options options = caching_allocator::CmsOptions();
  options.max_total_bytes = 16 * kMiB;
  options.track_peaks = true;
  CachingDeviceAllocator allocator(options);
  const auto registrar = std::make_shared<Registrar>();
  const auto results = std::make_shared<SpareResults>(allocator);
  Check(allocator.AddObserver(registrar));
  Check(allocator.AddObserver(results));

  // Ten results of 4 MiB, of which only four fit.
  for (int step = 0; step < 10; ++step) {
    void* block = nullptr;
    Check(allocator.DeviceAllocate(&block, 4 * kMiB));
    Check(cudaMemsetAsync(block, step, 4 * kMiB));
    results->Keep(block);
  }
  std::puts(ToJson(allocator.GetStatistics()).c_str());

  const std::size_t while_busy = registrar->Bytes();
  while (results->DropOldest()) {
  }
  Check(allocator.FreeAllCached());
  std::printf("Registered: %zu bytes while busy, %zu at the end.\n", while_busy, registrar->Bytes());
  return while_busy == options.max_total_bytes && registrar->Bytes() == 0;
}

}  // namespace

int main() try { return Run() ? 0 : 1; } catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
