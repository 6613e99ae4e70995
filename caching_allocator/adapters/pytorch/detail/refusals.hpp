// How the adapter says that it cannot do something. Python sees a NotImplementedError, which is a RuntimeError.
#pragma once

#include <c10/util/Exception.h>

#include "../../../version.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail::pytorch {

[[noreturn]] inline void Refuse(const char* feature, const char* advice) {
  C10_THROW_ERROR(NotImplementedError, c10::str("caching_allocator does not support ", feature, ". ", advice));
}

[[noreturn]] inline void RefuseMemPool() {
  Refuse("torch.cuda.MemPool", "Graphs can share memory through torch.cuda.graph_pool_handle().");
}

// They need a pool that serves allocations outside a capture, and whose state can be saved and put back.
[[noreturn]] inline void RefuseGraphTrees() {
  Refuse("CUDA graph trees, nor any other use of a pool outside a capture",
         "For torch.compile, choose a mode without CUDA graphs, or set "
         "torch._inductor.config.triton.cudagraph_trees = False.");
}

[[noreturn]] inline void RefuseHistory() {
  Refuse("PyTorch's memory snapshots and history",
         "Use the profiler, or set CACHING_ALLOCATOR_TRACE or CACHING_ALLOCATOR_REPORT_OUT_OF_MEMORY.");
}

}  // namespace detail::pytorch
CACHING_ALLOCATOR_END_NAMESPACE
