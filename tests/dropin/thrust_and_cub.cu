// Thrust and CUB give the same results on our allocator as on cudaMalloc. Built with the overlay. Needs a GPU.
#include <thrust/device_vector.h>
#include <thrust/sort.h>

#include <algorithm>
#include <cub/cub.cuh>
#include <numeric>
#include <random>
#include <type_traits>
#include <vector>

#include "caching_allocator/adapters/cuda_mr.hpp"
#include "caching_allocator/adapters/thrust.hpp"
#include "tests/dropin/require.hpp"

static_assert(std::is_base_of_v<caching_allocator::CachingDeviceAllocator, cub::CachingDeviceAllocator>);

namespace {

using test::Require;
using Values = std::vector<unsigned>;

void RequireSuccess(cudaError_t error) { Require(error == cudaSuccess, cudaGetErrorName(error)); }

template <typename Vector, typename Policy>
Values Sorted(const Values& input, Vector values, const Policy& policy) {
  values.assign(input.begin(), input.end());
  thrust::sort(policy, values.data(), values.data() + values.size());
  Values output(input.size());
  thrust::copy(values.begin(), values.end(), output.begin());
  return output;
}

void CheckSort(const Values& input, cudaStream_t stream) {
  const Values plain = Sorted(input, thrust::device_vector<unsigned>(), thrust::cuda::par.on(stream));
  Require(std::is_sorted(plain.begin(), plain.end()) && plain != input, "Thrust sorts");

  using Allocator = caching_allocator::ThrustAllocator<unsigned>;
  cub::CachingDeviceAllocator vectors(2U, 8U);
  cub::CachingDeviceAllocator temporaries(2U, 8U);
  for (int round = 0; round < 3; ++round) {
    const Values cached = Sorted(input, thrust::device_vector<unsigned, Allocator>(Allocator(stream, vectors)),
                                 caching_allocator::ThrustPolicy(stream, temporaries));
    Require(cached == plain, "the sort gives the same result on the cache");
  }
  const auto any_stream = thrust::cuda::par(caching_allocator::ThrustTemporaryAllocator(temporaries)).on(stream);
  Require(Sorted(input, thrust::device_vector<unsigned, Allocator>(Allocator(vectors)), any_stream) == plain,
          "the sort gives the same result on allocators that have no stream");
  for (const cub::CachingDeviceAllocator* cache : {&vectors, &temporaries}) {
    const caching_allocator::Usage usage = cache->GetStatistics().devices.at(0);
    Require(usage.live_blocks == 0 && usage.same_stream_hits >= 2, "later sorts reuse the first one's memory");
  }
}

template <typename Allocate, typename Free>
unsigned Sum(const Values& input, cudaStream_t stream, Allocate allocate, Free free) {
  const int count = static_cast<int>(input.size());
  auto* const values = static_cast<unsigned*>(allocate(input.size() * sizeof(unsigned)));
  auto* const total = static_cast<unsigned*>(allocate(sizeof(unsigned)));
  RequireSuccess(cudaMemcpyAsync(values, input.data(), input.size() * sizeof(unsigned), cudaMemcpyDefault, stream));
  std::size_t scratch_bytes = 0;
  RequireSuccess(cub::DeviceReduce::Sum(nullptr, scratch_bytes, values, total, count, stream));
  void* const scratch = allocate(scratch_bytes);
  RequireSuccess(cub::DeviceReduce::Sum(scratch, scratch_bytes, values, total, count, stream));
  free(scratch);
  free(values);
  unsigned result = 0;
  RequireSuccess(cudaMemcpyAsync(&result, total, sizeof(unsigned), cudaMemcpyDefault, stream));
  RequireSuccess(cudaStreamSynchronize(stream));
  free(total);
  return result;
}

void CheckSum(const Values& input, cudaStream_t stream) {
  void* block = nullptr;
  const unsigned plain = Sum(
      input, stream, [&](std::size_t bytes) { return RequireSuccess(cudaMalloc(&block, bytes)), block; },
      [](void* pointer) { RequireSuccess(cudaFree(pointer)); });
  Require(plain == std::accumulate(input.begin(), input.end(), 0U), "CUB sums");

  cub::CachingDeviceAllocator cache(2U, 8U);
  const unsigned direct = Sum(
      input, stream,
      [&](std::size_t bytes) { return RequireSuccess(cache.DeviceAllocate(&block, bytes, stream)), block; },
      [&](void* pointer) { RequireSuccess(cache.DeviceFree(pointer)); });
  caching_allocator::DeviceMemoryResource resource(cache);
  const unsigned adapted = Sum(
      input, stream, [&](std::size_t bytes) { return resource.allocate(cuda::stream_ref{stream}, bytes); },
      [&](void* pointer) { resource.deallocate(cuda::stream_ref{stream}, pointer, 0); });
  Require(direct == plain && adapted == plain, "the sum is the same on the cache");
  Require(cache.GetStatistics().devices.at(0).same_stream_hits == 3, "the second sum reuses the first one's memory");
}

}  // namespace

int main() try {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) return 77;
  cudaStream_t stream = nullptr;
  RequireSuccess(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  Values input(1 << 20);
  std::generate(input.begin(), input.end(), std::mt19937(std::random_device()()));
  CheckSort(input, stream);
  CheckSum(input, stream);
  RequireSuccess(cudaStreamDestroy(stream));
} catch (const std::exception& error) {
  Require(false, error.what());
}
