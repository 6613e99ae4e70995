// What mixed_releases.cpp asks of each library. It names no type of the allocators, whose layouts differ.
#pragma once

#include <cstddef>

namespace test {

struct Release {
  std::size_t options_size = 0;
  const void* device_allocator = nullptr;
  const void* host_allocator = nullptr;
};

}  // namespace test

// Uses the default pair, and an allocator that writes a trace. Ends the process if any of them misbehaves.
extern "C" void UseRelease(const char* trace_file, test::Release* release);
