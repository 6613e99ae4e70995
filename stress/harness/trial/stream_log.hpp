#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "stress/harness/trial/block.hpp"

namespace stress {

/// Which handle each recent stream had, and between which devices blocks have moved. Any thread writes it. Every access
/// is relaxed, so that it neither lines the threads up nor teaches ThreadSanitizer an ordering.
class StreamLog {
 public:
  void NoteHandle(const Stream& stream) { handles_[stream.number % kRecentStreams].store(stream.handle, kRelaxed); }

  /// Whether two different streams had one handle.
  [[nodiscard]] bool SharedHandle(std::uint32_t first, std::uint32_t second) const {
    cudaStream_t handle = handles_[first % kRecentStreams].load(kRelaxed);
    return first != second && handle != nullptr && handle == handles_[second % kRecentStreams].load(kRelaxed);
  }

  /// Only pinned memory serves more than one device.
  void NoteMigration(int from, int to) { migrations_[IndexOf(from, to)].fetch_add(1, kRelaxed); }

  [[nodiscard]] Migrations CountMigrations(int devices) const {
    Migrations counts;
    for (int from = 0; from < devices; ++from) {
      for (int to = 0; to < devices; ++to) {
        if (const std::uint64_t count = migrations_[IndexOf(from, to)].load(kRelaxed)) counts[{from, to}] = count;
      }
    }
    return counts;
  }

 private:
  static constexpr std::memory_order kRelaxed = std::memory_order_relaxed;
  static constexpr std::size_t kRecentStreams = 1 << 16;  // Divides the range of a stamp's stream number.

  static std::size_t IndexOf(int from, int to) {
    return (static_cast<std::size_t>(from) * kMaxDevices) + static_cast<std::size_t>(to);
  }

  std::vector<std::atomic<cudaStream_t>> handles_ = std::vector<std::atomic<cudaStream_t>>(kRecentStreams);
  std::vector<std::atomic<std::uint64_t>> migrations_ =
      std::vector<std::atomic<std::uint64_t>>(IndexOf(kMaxDevices, 0));
};

}  // namespace stress
