#pragma once

#include <cstddef>
#include <cstdint>

#include "stress/harness/trial/outcome.hpp"
#include "stress/harness/trial/testbed.hpp"

namespace stress {

/// An allocation that a scenario holds.
struct Block {
  void* data = nullptr;
  std::size_t bytes = 0;
  subjects::Memory memory = subjects::Memory::kDevice;
  Stream stream;
  std::uint64_t stamp = 0;  // What its owner writes to it.
  std::size_t seam = 0;     // The offset at which an earlier block began, if a heap has merged that into this; or 0.

  [[nodiscard]] std::uintptr_t address() const { return reinterpret_cast<std::uintptr_t>(data); }
};

inline const char* ToString(subjects::Memory memory) {
  return memory == subjects::Memory::kDevice ? "device" : "pinned";
}

// A stamp names its writer, so that a wrong one tells who else had the block. From the top: a mark (8 bits), thread
// (10), device (6), stream (20), serial (20).
inline constexpr std::uint64_t kStampMark = 0xa5;
inline constexpr int kMaxThreads = 1 << 10;
inline constexpr int kMaxDevices = 1 << 6;

inline std::uint64_t MakeStamp(const Party& party, std::uint64_t serial) {
  return kStampMark << 56 | static_cast<std::uint64_t>(party.thread) << 46 |
         static_cast<std::uint64_t>(party.device) << 40 | std::uint64_t{party.stream & 0xfffff} << 20 |
         (serial & 0xfffff);
}

inline std::optional<Party> WriterOf(std::uint64_t stamp) {
  if (stamp >> 56 != kStampMark) return std::nullopt;
  return Party{static_cast<int>(stamp >> 46 & 0x3ff), static_cast<std::uint32_t>(stamp >> 20 & 0xfffff),
               static_cast<int>(stamp >> 40 & 0x3f)};
}

}  // namespace stress
