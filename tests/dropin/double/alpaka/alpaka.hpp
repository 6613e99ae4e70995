// Stands in for alpaka, with only what compat/alpaka.hpp uses. ALPAKA_DOUBLE_CPU_ONLY leaves the CUDA back end out.
#pragma once

#include <cstddef>
#include <memory>
#include <stdexcept>

#ifndef ALPAKA_DOUBLE_CPU_ONLY
#define ALPAKA_ACC_GPU_CUDA_ENABLED
#include <cuda_runtime_api.h>
#endif

namespace alpaka {

template <unsigned kCount>
struct DimInt;
template <typename Queue>
struct Event;
template <typename Device, typename Element, typename Dimensions, typename Index>
struct Buf;

struct DevCpu {
  int handle = 0;
  std::size_t memory_bytes = std::size_t{1} << 30U;
};
struct QueueCpuBlocking {};

template <typename Device>
std::size_t getMemBytes(const Device& device) {
  return device.memory_bytes;
}

template <typename Object>
auto getNativeHandle(const Object& object) {
  return object.handle;
}

#ifdef ALPAKA_ACC_GPU_CUDA_ENABLED
struct DevCudaRt {
  int handle = 0;
  std::size_t memory_bytes = std::size_t{1} << 30U;
};

/// As alpaka's does, it makes its device current, and the last copy waits for the stream before destroying it.
template <bool kBlocking>
struct QueueCudaRt {
  explicit QueueCudaRt(const DevCudaRt& device) {
    if (cudaSetDevice(device.handle) != cudaSuccess ||
        cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking) != cudaSuccess) {
      throw std::runtime_error("cannot make a queue");
    }
    m_spQueueImpl.reset(new cudaStream_t(handle), [](const cudaStream_t* stream) {
      static_cast<void>(cudaStreamSynchronize(*stream));
      static_cast<void>(cudaStreamDestroy(*stream));
      delete stream;
    });
  }

  cudaStream_t handle = nullptr;
  std::shared_ptr<cudaStream_t> m_spQueueImpl;
};

using QueueCudaRtBlocking = QueueCudaRt<true>;
using QueueCudaRtNonBlocking = QueueCudaRt<false>;
#endif

}  // namespace alpaka
