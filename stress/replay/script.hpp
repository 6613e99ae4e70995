// A trace, checked and kept on disk in a form that is quick to play many times.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <istream>
#include <memory>
#include <string>
#include <vector>

#include "stress/replay/kinds.hpp"
#include "stress/replay/progress.hpp"

namespace replay {

/// Slots, streams and threads are numbered from zero. A slot holds one live block at a time.
struct Operation {
  std::int64_t microseconds = 0;
  std::uint64_t bytes = 0;
  std::uint32_t slot = 0;
  std::uint32_t stream = 0;
  std::uint32_t thread = 0;
  std::uint16_t label = 0;  // An index of Trace::labels. A free has its allocation's.
  std::uint16_t frees = 0;  // Not a bool, so that no padding is written.
};

/// The operations on one device's memory, or on all pinned or all managed memory.
struct Script {
  static constexpr std::size_t kMoments = 400;  // The equal spans of a timeline.

  Memory memory = Memory::kDevice;
  int device = 0;
  std::unique_ptr<std::iostream> file;  // It has no name, so not even a crash leaves it behind.
  std::uint64_t operations = 0;
  std::uint64_t changes_of_thread = 0;
  std::uint64_t largest_request = 0;
  std::uint64_t peak_requested = 0;
  std::uint64_t busiest_operation = 0;  // The number of the first that reaches peak_requested.
  std::size_t slots = 0;
  // The number of the last operation that needs each.
  std::vector<std::uint64_t> stream_ends;
  std::vector<std::uint64_t> thread_ends;

  [[nodiscard]] std::string Title() const;
  /// How many spans have begun by this operation, which has `performed` before it. With no `length` in microseconds,
  /// the spans are of operations.
  [[nodiscard]] std::size_t MomentsUpTo(const Operation& operation, std::uint64_t performed, std::int64_t length) const;
  /// Gives the operations in order, a batch at a time.
  void Read(const std::function<void(const std::vector<Operation>&)>& visit) const;
};

struct Trace {
  std::uint64_t rows = 0;
  std::int64_t microseconds = 0;
  std::vector<Script> scripts;      // By device, then pinned, then managed.
  std::vector<std::string> labels;  // The first is empty.
  std::vector<std::string> notes;
};

/// Throws std::runtime_error.
Trace CompileTrace(std::istream& input, const Progress& progress = {});

}  // namespace replay
