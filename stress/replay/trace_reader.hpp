// Reads this project's traces and RMM's logs, a row at a time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <istream>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "stress/replay/cells.hpp"
#include "stress/replay/kinds.hpp"
#include "stress/replay/lines.hpp"

namespace replay {

struct Row {
  enum class Action { kAllocate, kFree, kFailure };

  std::uint64_t thread = 0;
  std::int64_t microseconds = 0;  // Since the first row. It never decreases.
  Action action = Action::kAllocate;
  std::uint64_t pointer = 0;
  std::uint64_t bytes = 0;
  std::uint64_t stream = 0;
  int device = 0;  // -1 if unknown.
  Memory memory = Memory::kDevice;
  std::string label;
};

/// What was odd about a trace, but did not stop it from being read. Each kind is told once, with a count.
class Notes {
 public:
  /// `kind` must outlive this object.
  void Add(const char* kind, std::size_t line, std::string_view example = "");
  [[nodiscard]] std::vector<std::string> Texts() const;

 private:
  struct Note {
    const char* kind;
    std::string text;
    std::size_t count;
  };
  std::vector<Note> notes_;
};

class TraceReader {
 public:
  TraceReader(std::istream& input, Notes& notes) : lines_(input), notes_(notes) {}

  /// Nothing at the end. Throws std::runtime_error, with the line and the cause.
  std::optional<Row> Next();
  [[nodiscard]] std::size_t Line() const { return lines_.Number(); }

 private:
  enum Column : std::uint8_t {
    kThread,
    kTime,
    kAction,
    kPointer,
    kSize,
    kStream,
    kDevice,
    kMemory,
    kLabel,
    kColumnCount
  };

  void FindHeader();
  bool ReadHeader();
  std::optional<Row> ReadLine(std::string_view line);
  std::string_view SplitRecord(std::string_view line);
  Row ParseRow(std::string_view record);
  void ParsePlace(Row& row) const;
  std::int64_t Elapsed(std::string_view cell);
  [[nodiscard]] std::string_view Cell(Column column) const { return cells_[*positions_[column]]; }

  LineReader lines_;
  Notes& notes_;
  char delimiter_ = 0;  // Zero until the header is found.
  std::array<std::optional<std::size_t>, kColumnCount> positions_;
  std::size_t cells_needed_ = 0;
  std::size_t cells_named_ = 0;
  std::string record_;  // A row that spans lines.
  std::vector<std::string_view> cells_;
  std::optional<ClockReading> latest_reading_;
  std::int64_t elapsed_ = 0;
};

}  // namespace replay
