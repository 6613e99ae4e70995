#!/usr/bin/env bash
# By whichever path a source reaches one release of CUB, it gets our class or a clear error.
# Usage: overlay_test.sh FOLDER_THAT_HOLDS_CUB
set -euo pipefail
release=$(readlink -f "$1")
# shellcheck source=tests/headers/compile.sh
source "$(dirname "$0")/compile.sh"

# Only CCCL's own folders: nvcc cannot read the runtime's headers of another toolkit.
mkdir stock
for library in cub thrust cuda nv; do
  [[ ! -d $release/$library ]] || ln -s "$release/$library" stock
done
paths=(-I "$overlay" -I "$root" -isystem stock -isystem .)
# nvcc searches its toolkit before any system folder.
device_paths=(-I "$overlay" -I "$root" -I stock)

# write_source HEADER...: includes each, and after each asserts that the name is our class.
write_source() {
  local header
  for header in "$@"; do
    echo "#include $header"
    echo '#include <caching_allocator/device_allocator.hpp>'
    echo 'static_assert(std::is_base_of_v<caching_allocator::CachingDeviceAllocator, cub::CachingDeviceAllocator>);'
  done >client.cpp
}

echo "Both of CUB's headers, in either order"
write_source '<cub/cub.cuh>' '<cub/util_allocator.cuh>'
device client.cpp "${device_paths[@]}"
write_source '<cub/util_allocator.cuh>' '<cub/cub.cuh>'
device client.cpp "${device_paths[@]}" -include "$overlay/check_order.hpp"

echo "Thrust's own allocator"
write_source '<thrust/system/cuda/detail/malloc_and_free.h>'
device client.cpp "${device_paths[@]}" -DTHRUST_CACHING_DEVICE_MALLOC

echo "CUB's header by a path of its own, after the overlay"
write_source '<cub/util_allocator.cuh>' '<stock/cub/util_allocator.cuh>'
host client.cpp "${paths[@]}"

echo "The same, before the overlay"
printf '#include %s\n' '<cuda_runtime_api.h>' '<stock/cub/util_allocator.cuh>' '<cub/util_allocator.cuh>' >late.cpp
refuses "overlay came too late" host late.cpp "${paths[@]}" -DCACHING_ALLOCATOR_COMPILED  # Quicker.

echo "An overlay that CUB hides"
echo '#include <cub/util_allocator.cuh>' >hidden.cpp
refuses "overlay is behind CUB" device hidden.cpp -isystem "$overlay" -I stock -include "$overlay/check_order.hpp"
