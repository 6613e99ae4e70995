// Call stacks, from the C library's unwinder. Each function may take the dynamic loader's lock.
#pragma once

#include <execinfo.h>

#include <algorithm>
#include <array>
#include <cinttypes>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "lifetimes.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// Return addresses, innermost first. Those past the stack's end are null.
using Frames = std::array<void*, 32>;

// The calling thread's stack, from the frame that `innermost` returns to.
inline Frames ReadCallStack(const void* innermost) {
  constexpr int kRoom = 48;  // Also for the allocator's own frames, which are dropped.
  std::array<void*, kRoom> all{};
  void** const end = all.data() + backtrace(all.data(), kRoom);
  void** first = std::find(all.data(), end, innermost);
  if (first == end) first = all.data();
  Frames frames{};
  std::copy_n(first, std::min(static_cast<std::size_t>(end - first), frames.size()), frames.begin());
  return frames;
}

// <cxxabi.h> and <elf.h> would put their names and macros in every user's files, so these two do without them.

char* Demangle(const char* symbol, char* buffer, std::size_t* bytes, int* status) __asm__("__cxa_demangle");

// False for an executable that is linked for a fixed address.
inline bool IsRelocated(const void* elf_header) {
  constexpr std::size_t kOffsetOfType = 16;
  constexpr std::uint16_t kFixedExecutable = 2;
  std::uint16_t type = 0;
  std::memcpy(&type, static_cast<const char*>(elf_header) + kOffsetOfType, sizeof(type));
  return type != kFixedExecutable;
}

using FrameText = std::array<char, 480>;

// "FILE 0xOFFSET FUNCTION". The first two are what addr2line takes. Only an exported function has its name.
[[gnu::cold]] inline FrameText DescribeFrame(const void* return_address) {
  const char* const call = static_cast<const char*>(return_address) - 1;
  auto offset = reinterpret_cast<std::uintptr_t>(call);
  Dl_info found{};
  if (WeakDladdr(call, &found) != 0 && IsRelocated(found.dli_fbase)) {
    offset -= reinterpret_cast<std::uintptr_t>(found.dli_fbase);
  }
  const char* const symbol = found.dli_sname != nullptr ? found.dli_sname : "";
  const bool is_mangled = symbol[0] == '_' && symbol[1] == 'Z';
  char* const demangled = is_mangled ? Demangle(symbol, nullptr, nullptr, nullptr) : nullptr;
  FrameText text{};
  (void)std::snprintf(text.data(), text.size(), "%s 0x%" PRIxPTR "%s%s",
                      found.dli_fname != nullptr ? found.dli_fname : "?", offset, *symbol != '\0' ? " " : "",
                      demangled != nullptr ? demangled : symbol);
  std::free(demangled);
  return text;
}

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
