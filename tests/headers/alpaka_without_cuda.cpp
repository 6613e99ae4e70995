// Without alpaka's CUDA back end, the header needs nothing of CUDA's. It is compiled and never run.
#define ALPAKA_DOUBLE_CPU_ONLY
#include "caching_allocator/compat/alpaka.hpp"

#ifdef CUDART_VERSION
#error "compat/alpaka.hpp has included the CUDA runtime"
#endif

template <typename Device, typename Queue>
class FrameworkAllocator;
int* FindMonitor();

using Chosen =
    caching_allocator::AlpakaAllocatorOr<FrameworkAllocator, alpaka::DevCpu, alpaka::QueueCpuBlocking, FindMonitor>;
static_assert(std::is_same_v<Chosen, FrameworkAllocator<alpaka::DevCpu, alpaka::QueueCpuBlocking>>);
