#!/usr/bin/env bash
# CACHING_ALLOCATOR_NAMESPACE moves every route to the namespace given, and leaves nothing behind in the usual one.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
# shellcheck source=tests/headers/compile.sh
source "$here/compile.sh"

# With a variable of this name, any use or declaration of the usual namespace is an error.
echo 'int caching_allocator;' >forbid.hpp
flags=(-include forbid.hpp -I "$overlay" -I "$root" -DCACHING_ALLOCATOR_NAMESPACE=mine::inner)

echo "The separate headers, the adapters, the overlay and notcub"
sed 's/caching_allocator::/mine::inner::/g' "$here/everything.cpp" >everything.cpp
public_headers | grep -v cuda_mr | sed 's/.*/#include <&>/' >>everything.cpp
cat >>everything.cpp <<'END'
static_assert(std::is_base_of_v<mine::inner::CachingDeviceAllocator, cub::CachingDeviceAllocator>);
static_assert(std::is_base_of_v<mine::inner::CachingDeviceAllocator, notcub::CachingDeviceAllocator>);
static_assert(std::is_base_of_v<mine::inner::CachingHostAllocator, notcub::CachingHostAllocator>);
END
host everything.cpp "${flags[@]}"

echo "The single header, by the macro and by its own option"
join_headers -DOUTPUT=by_macro.hpp
join_headers -DOUTPUT=by_option.hpp -DNAMESPACE=built::in
cat >single.cpp <<'END'
#include "by_macro.hpp"
#undef CACHING_ALLOCATOR_NAMESPACE
#include "by_option.hpp"
static_assert(!std::is_same_v<mine::inner::DeviceBuffer<int>, built::in::DeviceBuffer<int>>);
END
host single.cpp "${flags[@]}"

echo "notcub exports no symbol that two copies would share"
cat >notcub.cpp <<'END'
#include <caching_allocator/compat/notcub.hpp>
void Use(notcub::CachingDeviceAllocator& device, notcub::CachingHostAllocator& pinned, void** block);
void Use(notcub::CachingDeviceAllocator& device, notcub::CachingHostAllocator& pinned, void** block) {
  static_cast<void>(device.DeviceAllocate(block, 1));
  static_cast<void>(pinned.HostAllocate(block, 1));
}
END
"$CXX" -std=c++17 -c notcub.cpp "${flags[@]}" "${host_flags[@]}"
nm --demangle --defined-only notcub.o >symbols
grep -q ' mine::inner::.*::HostAllocate' symbols || fail "the allocators' code is not in the namespace"
if grep notcub:: symbols; then fail "the symbols above name neither the namespace nor the release"; fi
