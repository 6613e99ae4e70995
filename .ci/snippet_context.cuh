// What the manual's C++ snippets take for granted. manual.py puts it before each one that is not a whole program.
// It includes only the core, so a snippet that needs another of our headers must say so.
#pragma once

#include <cstddef>
#include <cstring>
#include <iostream>
#include <memory>
#include <vector>

#include "caching_allocator/caching_allocator.hpp"

using namespace caching_allocator;

extern CachingDeviceAllocator allocator;
extern CachingHostAllocator host_allocator;
extern cudaStream_t stream, producer, consumer, upload, compute;
extern cudaEvent_t event;
extern void *device_data, *host_data;
extern std::size_t bytes, count;
extern unsigned blocks, threads;

__global__ void Produce(void* data);
__global__ void Consume(const void* data);
__global__ void Step(void* scratch, void* result);

// A network library's.
void Register(void* memory, std::size_t size);
void Deregister(void* memory);

// CMS's.
template <typename Device, typename Queue>
class FrameworkCachingAllocator;
int* cachingAllocatorMonitor();
