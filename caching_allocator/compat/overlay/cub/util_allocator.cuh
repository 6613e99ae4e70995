// Takes the place of CUB's header of this name when compat/overlay comes first on the include path.
#define CACHING_ALLOCATOR_CUB_OVERLAY 1

#ifndef CACHING_ALLOCATOR_PROBING_OVERLAY  // check_order.hpp asks only which header this name finds.
#pragma once

// First: CUDA 12.0's CUB needs the runtime's header when a host compiler reads it.
#include "../../detail/cub_class.hpp"

// #include_next is an extension, of which -Wpedantic would warn.
#pragma GCC system_header

#include <cub/config.cuh>
#include <cub/util_debug.cuh>
#include <cub/util_namespace.cuh>
#include <type_traits>

// CUB's header is read now, with its class renamed, so that its `#pragma once` makes every other path to it harmless.
// Clients also get whatever it includes, as they always did.
#if __has_include_next(<cub/util_allocator.cuh>)
#define CachingDeviceAllocator ReplacedCachingDeviceAllocator
#include_next <cub/util_allocator.cuh>
#undef CachingDeviceAllocator
#endif

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {
// 101 puts it before the library's other initialisers, of which ThisLibrary::Begin needs to know.
[[gnu::constructor(101)]] static void NoteOverlayFirst() { NoteOverlay(); }
}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE

CUB_NAMESPACE_BEGIN
// A qualified name follows this directive only if CUB's namespace declares no such class itself.
using namespace ::CACHING_ALLOCATOR_NAMESPACE::cub_overlay;
CUB_NAMESPACE_END

static_assert(std::is_same_v<CUB_NS_QUALIFIER::CachingDeviceAllocator,
                             CACHING_ALLOCATOR_NAMESPACE::cub_overlay::CachingDeviceAllocator>,
              "caching_allocator's overlay came too late: cub::CachingDeviceAllocator is already declared. "
              "Include <cub/util_allocator.cuh> before any other path to CUB, and in place of a forward declaration.");

CUB_NAMESPACE_BEGIN
// Declared here as well, so that a later definition from another copy of CUB is an error.
using CachingDeviceAllocator = ::CACHING_ALLOCATOR_NAMESPACE::cub_overlay::CachingDeviceAllocator;
CUB_NAMESPACE_END

#endif
