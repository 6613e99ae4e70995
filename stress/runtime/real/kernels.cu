#include <algorithm>

#include "stress/runtime/real/kernels.hpp"

namespace harness {
namespace {

constexpr std::size_t kWarpThreads = 32;
constexpr std::size_t kMaxBlockThreads = 512;
constexpr std::size_t kMaxBlocks = 1024;

__device__ std::uint64_t GpuNanoseconds() {
  std::uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// Needs a grid of one block, so that a failed check counts once and names its first bad word.
__device__ void CheckWords(const Kernel& kernel) {
  constexpr unsigned long long kNone = ~0ULL;
  __shared__ unsigned long long first_bad;
  if (threadIdx.x == 0) first_bad = kNone;
  __syncthreads();

  const volatile std::uint64_t* words = kernel.words;
  std::size_t index = threadIdx.x;
  std::uint64_t found = kernel.stamp;
  while (index < kernel.word_count && (found = words[index]) == kernel.stamp) index += blockDim.x;
  if (found != kernel.stamp) atomicMin(&first_bad, static_cast<unsigned long long>(index));
  __syncthreads();

  if (index != first_bad) return;
  if (atomicAdd(reinterpret_cast<unsigned long long*>(&kernel.report->count), 1ULL) != 0) return;
  kernel.report->address = reinterpret_cast<std::uint64_t>(kernel.words + index);
  kernel.report->expected = kernel.stamp;
  kernel.report->found = found;
}

__global__ void __launch_bounds__(kMaxBlockThreads) WorkKernel(Kernel kernel) {
  volatile std::uint64_t* words = kernel.words;
  if (kernel.crashes) *words = 0;  // A null pointer, which the compiler cannot know.
  if (kernel.writes) {
    const std::size_t stride = std::size_t{gridDim.x} * blockDim.x;
    for (std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; i < kernel.word_count; i += stride) {
      words[i] = kernel.stamp;
    }
  }
  if (kernel.hold_nanoseconds != 0) {
    const std::uint64_t start = GpuNanoseconds();
    while (GpuNanoseconds() - start < kernel.hold_nanoseconds) {
    }
  }
  if (kernel.report != nullptr) CheckWords(kernel);
}

__global__ void GateKernel(const volatile std::uint64_t* flag, std::uint64_t ticket) {
  while (*flag < ticket) {
  }
}

std::size_t DivideRoundingUp(std::size_t count, std::size_t unit) { return count / unit + (count % unit != 0 ? 1 : 0); }

}  // namespace

cudaError_t LaunchOnGpu(cudaStream_t stream, Kernel kernel) {
  const std::size_t words = std::max<std::size_t>(kernel.word_count, 1);
  const std::size_t threads = std::min(DivideRoundingUp(words, kWarpThreads) * kWarpThreads, kMaxBlockThreads);
  const std::size_t blocks = kernel.report != nullptr ? 1 : std::min(DivideRoundingUp(words, threads), kMaxBlocks);
  void* arguments[] = {&kernel};
  return cudaLaunchKernel(WorkKernel, dim3(static_cast<unsigned>(blocks)), dim3(static_cast<unsigned>(threads)),
                          arguments, 0, stream);
}

cudaError_t LaunchGateKernel(cudaStream_t stream, const volatile std::uint64_t* flag, std::uint64_t ticket) {
  void* arguments[] = {&flag, &ticket};
  return cudaLaunchKernel(GateKernel, dim3(1), dim3(1), arguments, 0, stream);
}

cudaError_t PreloadKernels() {
  cudaFuncAttributes attributes;
  const cudaError_t error = cudaFuncGetAttributes(&attributes, WorkKernel);
  return error != cudaSuccess ? error : cudaFuncGetAttributes(&attributes, GateKernel);
}

}  // namespace harness
