// The distances between all pairs of 46,342 points: 1,073,767,311 floats, just over 2^32 bytes. It is the first number
// of points for which n * (n - 1) does not fit in an int. Needs 4.3 GB of device memory.
//
//   nvcc -std=c++17 -I FOLDER_HOLDING_caching_allocator pairwise_distances.cu && ./a.out
#include <cmath>
#include <cstdio>
#include <random>
#include <stdexcept>
#include <vector>

#include "caching_allocator/buffer.hpp"

namespace {

using caching_allocator::DeviceBuffer;
using caching_allocator::PinnedBuffer;

constexpr std::size_t kPoints = 46'342;
constexpr std::size_t kPairs = kPoints * (kPoints - 1) / 2;
static_assert(kPairs == 1'073'767'311 && kPairs * sizeof(float) > std::size_t{1} << 32U);

struct Point {
  float x, y, z;
};

void Check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

// Pairs are stored in the order (0, 1), (0, 2), ..., (1, 2), ... The grid is small and fixed, and the loops do the
// rest.
__global__ void Distances(const Point* points, std::size_t count, float* distances) {
  for (std::size_t i = blockIdx.x; i < count; i += gridDim.x) {
    float* row = distances + (i * ((2 * count) - i - 1) / 2);
    const Point a = points[i];
    for (std::size_t j = i + 1 + threadIdx.x; j < count; j += blockDim.x) {
      const Point b = points[j];
      row[j - i - 1] = norm3df(a.x - b.x, a.y - b.y, a.z - b.z);
    }
  }
}

// The first and last, those round byte 2^31 and byte 2^32, and a thousand more.
std::vector<std::size_t> ChooseSamples(std::mt19937_64& random) {
  std::vector<std::size_t> samples{0, kPairs - 1};
  for (const unsigned power : {31U, 32U}) {
    const std::size_t boundary = (std::size_t{1} << power) / sizeof(float);
    samples.insert(samples.end(), {boundary - 1, boundary});
  }
  for (int more = 0; more < 1000; ++more) samples.push_back(random() % kPairs);
  return samples;
}

// Walks the rows, so as to share no arithmetic with the kernel.
double DistanceOnCpu(const Point* points, std::size_t pair) {
  std::size_t i = 0;
  for (; pair >= kPoints - 1 - i; ++i) pair -= kPoints - 1 - i;
  const Point a = points[i];
  const Point b = points[i + 1 + pair];
  const double x = a.x - b.x;
  const double y = a.y - b.y;
  const double z = a.z - b.z;
  return std::sqrt((x * x) + (y * y) + (z * z));
}

bool Run() {
  caching_allocator::CachingDeviceAllocator device;
  caching_allocator::CachingHostAllocator host;
  const cudaStream_t stream = cudaStreamPerThread;

  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): the same points every time.
  std::uniform_real_distribution<float> coordinate(0, 1);
  PinnedBuffer<Point> points(host, kPoints, stream);
  for (Point& point : points.Write()) point = {coordinate(random), coordinate(random), coordinate(random)};

  DeviceBuffer<Point> device_points(device, kPoints, stream);
  DeviceBuffer<float> distances(device, kPairs, stream);
  CopyAsync(device_points, points, stream);
  Distances<<<4096, 256, 0, stream>>>(device_points.data(), kPoints, distances.data());
  Check(cudaGetLastError());

  const std::vector<std::size_t> samples = ChooseSamples(random);
  PinnedBuffer<float> found(host, samples.size(), stream);
  for (std::size_t i = 0; i < samples.size(); ++i) CopyAsync(found, i, distances, samples[i], 1, stream);

  std::size_t right = 0;
  const auto values = found.Read();
  for (std::size_t i = 0; i < samples.size(); ++i) {
    if (std::abs(values[i] - DistanceOnCpu(points.Read().data(), samples[i])) < 1e-5) ++right;
  }
  std::printf("%zu distances in %zu bytes; %zu of %zu samples agree with the CPU.\n", distances.size(),
              distances.size_bytes(), right, samples.size());
  return right == samples.size();
}

}  // namespace

int main() try { return Run() ? 0 : 1; } catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
