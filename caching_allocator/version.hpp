// The release, and the namespace that keeps it apart from other releases in the same process.
#pragma once

#if __cplusplus < 201703L
#error "caching_allocator needs C++17 or later: compile with -std=c++17"
// A compiler goes on after #error, and buries it under hundreds more. A missing file stops it.
#include <stopping here because of the error above>
#endif

/// major * 10000 + minor * 100 + patch.
#undef CACHING_ALLOCATOR_VERSION  // A single header of another release may have come first.
#define CACHING_ALLOCATOR_VERSION 300

/// Define it before the first include to give this copy a namespace, and so a default pair, of its own.
#ifndef CACHING_ALLOCATOR_NAMESPACE
#define CACHING_ALLOCATOR_NAMESPACE caching_allocator
#endif

// The layout of the classes changes between releases, so every symbol names its release. The tag carries that name into
// the symbols of a client's own functions and variables that return or hold our types.
#define CACHING_ALLOCATOR_BEGIN_NAMESPACE \
  namespace CACHING_ALLOCATOR_NAMESPACE { \
  inline namespace v0_3_0 __attribute__((abi_tag)) {
#define CACHING_ALLOCATOR_END_NAMESPACE \
  }                                     \
  }
