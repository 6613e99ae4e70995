// Keeps a shared library's code in memory.
#pragma once

#include <dlfcn.h>

#include "../../version.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Before glibc 2.34 these are in libdl. The CUDA runtime loads that, and weak references spare programs linking it.
static void* WeakDlopen(const char* path, int mode) __attribute__((weakref("dlopen")));
static int WeakDladdr(const void* address, Dl_info* found) __attribute__((weakref("dladdr")));

// dlclose will leave the library that holds this function in place. It takes the dynamic loader's lock.
[[maybe_unused]] static void KeepLoaded(void (*function)(void*)) {
  Dl_info library{};
  if (WeakDladdr(reinterpret_cast<const void*>(function), &library) == 0) return;
  WeakDlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
