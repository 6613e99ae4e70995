// One pair of allocators for the whole process.
#pragma once

#include "device_allocator.hpp"
#include "host_allocator.hpp"
#include "options.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE

/// CMS's bins, of 256 B to 1 GiB that double, and a cap of 80% of the device's total memory.
inline Options CmsOptions() {
  Options options;
  options.bin_growth = 2;
  options.min_bin = 8;
  options.max_bin = 30;
  options.max_cached_bytes = kNoLimit;
  options.max_cached_fraction = 0.8;
  return options;
}

/// The default pair's settings. As in CMS, the cap's 80% is of the memory that is free, so others are left some room.
inline Options DefaultPairOptions() {
  Options options = CmsOptions();
  options.fraction_of_free = true;
  return options;
}

// Each is made at first use, with no CUDA call, and never destroyed: static objects may free their blocks in any order.
// Default visibility lets the dynamic linker give all shared libraries one instance, even under -fvisibility=hidden.
// They all run the code of the library that made it, which must therefore stay loaded.

__attribute__((visibility("default"))) inline CachingDeviceAllocator& DefaultDeviceAllocator() {
  static auto* const allocator = new CachingDeviceAllocator(DefaultPairOptions());
  PoolOf(*allocator)->KeepCodeLoaded();
  return *allocator;
}

__attribute__((visibility("default"))) inline CachingHostAllocator& DefaultHostAllocator() {
  static auto* const allocator = new CachingHostAllocator(DefaultPairOptions());
  PoolOf(*allocator)->KeepCodeLoaded();
  return *allocator;
}

CACHING_ALLOCATOR_END_NAMESPACE
