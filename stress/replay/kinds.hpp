// The kinds of memory that a trace may hold, and how each is spelled.
#pragma once

#include <array>
#include <cstddef>

#include "stress/subjects/subject.hpp"

namespace replay {

using subjects::Memory;

struct Kind {
  Memory memory;
  const char* name;        // In a trace, and as a prefix in CACHING_ALLOCATOR_OPTIONS.
  const char* title;       // Of its tables.
  const char* class_name;  // Of its allocator.
  const char* variable;    // Begins the names in recommended code.
};

/// In the order of Memory.
inline constexpr std::array<Kind, 3> kKinds{{
    {Memory::kDevice, "device", "Device", "CachingDeviceAllocator", "device"},
    {Memory::kPinned, "pinned", "Pinned memory", "CachingHostAllocator", "host"},
    {Memory::kManaged, "managed", "Managed memory", "CachingManagedAllocator", "managed"},
}};

constexpr const Kind& KindOf(Memory memory) { return kKinds.at(static_cast<std::size_t>(memory)); }

}  // namespace replay
