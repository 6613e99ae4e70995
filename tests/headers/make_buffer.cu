// CCCL 3.2 added cuda::make_buffer, whose header needs nvcc or a recent host compiler. It is compiled and never run.
#include "caching_allocator/adapters/cuda_mr.hpp"

#if CCCL_VERSION >= 3002000
#include <cuda/buffer>

cuda::device_buffer<int> MakeBuffer(cuda::stream_ref stream) {
  return cuda::make_buffer<int>(stream, caching_allocator::DeviceMemoryResource(), 1, cuda::no_init);
}
#endif
