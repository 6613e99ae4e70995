#include "kernels.hpp"

namespace graph_test {
namespace {

constexpr unsigned kThreads = 256;
constexpr unsigned long long kMillisecond = 1'000'000;

__device__ unsigned long long Nanoseconds() {
  unsigned long long now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__device__ bool IsSetWithin(const volatile unsigned* flag, unsigned long long nanoseconds) {
  const unsigned long long deadline = Nanoseconds() + nanoseconds;
  while (*flag == 0) {
    if (Nanoseconds() > deadline) return false;
  }
  return true;
}

__device__ void Write(Words words, unsigned value) {
  for (std::size_t index = threadIdx.x; index < words.count; index += kThreads) words.data[index] = value;
}

__device__ void Add(Total* total, Words words) {
  const volatile unsigned* data = words.data;  // Another kernel may be writing it.
  Total sum = 0;
  for (std::size_t index = threadIdx.x; index < words.count; index += kThreads) sum += data[index];
  atomicAdd(total, sum);
}

__global__ void FillKernel(Words words, unsigned value) { Write(words, value); }

__global__ void AddKernel(Total* total, Words words) { Add(total, words); }

__global__ void WaitKernel(const unsigned* flag) { IsSetWithin(flag, 10'000 * kMillisecond); }

__global__ void AddLateKernel(Total* total, Words words, Meeting* meeting) {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
  __syncthreads();
  if (threadIdx.x == 0) meeting->overlapped = IsSetWithin(&meeting->second_has_started, 100 * kMillisecond) ? 1 : 0;
  __threadfence();
  __syncthreads();
  Add(total, words);
}

__global__ void FillEarlyKernel(Words words, unsigned value, Meeting* meeting, Writes writes) {
  if (writes == Writes::kBeforeItWaits) Write(words, value);
  __threadfence();
  __syncthreads();
  atomicExch(&meeting->second_has_started, 1U);
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
  if (writes == Writes::kAfterItWaits) Write(words, value);
}

#if CUDART_VERSION >= 12030
__global__ void CountDownKernel(cudaGraphConditionalHandle condition, unsigned* counter) {
  cudaGraphSetConditional(condition, *counter != 0 ? 1 : 0);
  if (*counter != 0) --*counter;
}
#endif

// One block, so that two kernels always have room to run at once.
cudaLaunchConfig_t OneBlock(cudaStream_t stream, unsigned threads, cudaLaunchAttribute* attribute = nullptr) {
  return {dim3(1), dim3(threads), 0, stream, attribute, attribute != nullptr ? 1U : 0U};
}

template <typename Kernel, typename... Arguments>
cudaError_t Launch(const cudaLaunchConfig_t& config, Kernel kernel, Arguments... arguments) {
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

}  // namespace

cudaError_t Fill(cudaStream_t stream, Words words, unsigned value) {
  return Launch(OneBlock(stream, kThreads), FillKernel, words, value);
}

cudaError_t AddTo(cudaStream_t stream, Total* total, Words words) {
  return Launch(OneBlock(stream, kThreads), AddKernel, total, words);
}

cudaError_t WaitFor(cudaStream_t stream, const unsigned* flag) { return Launch(OneBlock(stream, 1), WaitKernel, flag); }

#if CUDART_VERSION >= 12030
cudaError_t CountDown(cudaStream_t stream, cudaGraphConditionalHandle condition, unsigned* counter) {
  return Launch(OneBlock(stream, 1), CountDownKernel, condition, counter);
}
#endif

bool CanLaunchEarly() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, AddLateKernel) == cudaSuccess &&
         cudaFuncGetAttributes(&attributes, FillEarlyKernel) == cudaSuccess && attributes.ptxVersion >= 90;
}

cudaError_t AddLateTo(cudaStream_t stream, Total* total, Words words, Meeting* meeting, cudaEvent_t trigger) {
  cudaLaunchAttribute record{};
  record.id = cudaLaunchAttributeProgrammaticEvent;
  record.val.programmaticEvent.event = trigger;
  const cudaLaunchConfig_t config = OneBlock(stream, kThreads, trigger != nullptr ? &record : nullptr);
  return Launch(config, AddLateKernel, total, words, meeting);
}

cudaError_t FillEarly(cudaStream_t stream, Words words, unsigned value, Meeting* meeting, Writes writes,
                      Follows follows) {
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config = OneBlock(stream, kThreads, follows == Follows::kItsStream ? &early : nullptr);
  return Launch(config, FillEarlyKernel, words, value, meeting, writes);
}

}  // namespace graph_test
