#!/usr/bin/env bash
# A file that only uses an allocator, or only includes CUB through the overlay, compiles none of the engine's code.
set -euo pipefail
# shellcheck source=tests/headers/compile.sh
source "$(dirname "$0")/compile.sh"

cat >user.cpp <<'END'
#include <cub/util_allocator.cuh>
#include <caching_allocator/caching_allocator.hpp>
bool Use(cub::CachingDeviceAllocator& allocator, cudaStream_t stream);
bool Use(cub::CachingDeviceAllocator& allocator, cudaStream_t stream) {
  const caching_allocator::StreamAttachment attachment(allocator, stream);
  void* block = nullptr;
  return allocator.DeviceAllocate(&block, 1, stream) == cudaSuccess && allocator.DeviceFree(block) == cudaSuccess &&
         allocator.FreeAllCached() == cudaSuccess && allocator.GetStatistics().devices.empty();
}
END
"$CXX" -std=c++17 -c user.cpp -I "$overlay" -I "$root" "${host_flags[@]}"
nm --demangle --defined-only user.o >symbols
grep -q '::DeviceAllocate' symbols || fail "the file's own code is missing"
if grep -E -m 3 'detail::((Pool|Audience|Holders|Labels|Reporter)<void>|Domain|StreamCache)::' symbols; then fail "the symbols above are the engine's"; fi
