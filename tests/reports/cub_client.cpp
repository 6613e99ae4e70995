// A program for CUB that knows nothing of this project. One of its three steps leaks.
// Usage: leaky-cub-client simulated|cuda once|forever
#include <cub/util_allocator.cuh>
#include <stdexcept>

#include "tests/reports/program.hpp"

namespace {

cub::CachingDeviceAllocator allocator(/*skip_cleanup=*/true);

void* Allocate(std::size_t bytes) {
  void* block = nullptr;
  if (allocator.DeviceAllocate(&block, bytes) != cudaSuccess) throw std::runtime_error("the allocation failed");
  return block;
}

void KeepGeometry() { Allocate(std::size_t{3} << 29U); }  // The largest block, but not the largest holder.
void FindClusters() { static_cast<void>(allocator.DeviceFree(Allocate(std::size_t{1} << 20U))); }
void LeakTracks() { Allocate(std::size_t{1} << 30U); }

void Run(std::string_view length) {
  KeepGeometry();
  for (int event = 0; event < 2 || length == "forever"; ++event) {
    FindClusters();
    LeakTracks();
  }
}

}  // namespace

int main(int argc, char** argv) { return reports_test::Main(argc, argv, Run); }
