#include "stress/replay/trace_reader.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace replay {
namespace {

constexpr std::array<std::string_view, 9> kColumnNames{"thread", "time",   "action", "pointer", "size",
                                                       "stream", "device", "memory", "label"};
constexpr std::size_t kRequiredColumns = 6;
constexpr std::uint64_t kLargestDevice = 255;

bool IsArchive(std::string_view start) {
  return start.substr(0, 2) == "\x1f\x8b" || start.substr(0, 4) == "PK\x03\x04";
}

Row::Action ParseAction(std::string_view cell) {
  if (Spells(cell, "allocate")) return Row::Action::kAllocate;
  if (Spells(cell, "free")) return Row::Action::kFree;
  if (Spells(cell, "allocate failure")) return Row::Action::kFailure;
  if (cell.empty()) throw BadLine("Action is empty");
  throw BadLine(fmt::format("Action {} is not allocate, free or allocate failure", Quoted(cell)));
}

Memory ParseMemory(std::string_view cell) {
  for (const Kind& kind : kKinds) {
    if (Spells(cell, kind.name)) return kind.memory;
  }
  throw BadLine(fmt::format("Memory {} is not device, pinned or managed", Quoted(cell)));
}

}  // namespace

void Notes::Add(const char* kind, std::size_t line, std::string_view example) {
  for (Note& note : notes_) {
    if (note.kind == kind) return static_cast<void>(++note.count);
  }
  notes_.push_back({kind, fmt::format("line {}: {}{}", line, kind, example.empty() ? "" : ": " + Quoted(example)), 1});
}

std::vector<std::string> Notes::Texts() const {
  std::vector<std::string> texts;
  texts.reserve(notes_.size());
  for (const Note& note : notes_) {
    texts.push_back(note.count == 1 ? note.text : fmt::format("{} ({} lines in all)", note.text, note.count));
  }
  return texts;
}

std::optional<Row> TraceReader::Next() try {
  if (delimiter_ == 0) FindHeader();
  for (std::string_view line; lines_.Next(line);) {
    if (const std::optional<Row> row = ReadLine(line)) return row;
  }
  return std::nullopt;
} catch (const BadLine& error) {
  if (!lines_.Unfinished() || delimiter_ == 0)
    throw std::runtime_error(fmt::format("line {}: {}", Line(), error.what()));
  notes_.Add("the trace was cut off here, and this row is left out", Line(), error.what());
  return std::nullopt;
}

void TraceReader::FindHeader() {
  for (std::string_view line; lines_.Next(line);) {
    if (Line() == 1 && IsArchive(line)) throw BadLine("this is a compressed file or a workbook, not CSV text");
    for (const char delimiter : {',', ';', '\t', '|'}) {
      SplitCells(line, delimiter, cells_);
      if (!ReadHeader()) continue;
      delimiter_ = delimiter;
      return;
    }
  }
  throw std::runtime_error("no line names the columns Thread, Time, Action, Pointer, Size and Stream");
}

bool TraceReader::ReadHeader() {
  const auto names = [this](std::string_view name) {
    return std::count_if(cells_.begin(), cells_.end(), [&](std::string_view cell) { return Spells(cell, name); });
  };
  if (std::count_if(kColumnNames.begin(), kColumnNames.end(), names) < 3) return false;

  cells_needed_ = 0;
  for (std::size_t column = 0; column < kColumnNames.size(); ++column) {
    const std::string_view name = kColumnNames[column];
    if (names(name) > 1) throw BadLine(fmt::format("the header has two '{}' columns", name));
    if (names(name) == 0 && column < kRequiredColumns)
      throw BadLine(fmt::format("the header has no '{}' column", name));
    positions_[column].reset();
    for (std::size_t position = 0; position < cells_.size(); ++position) {
      if (!Spells(cells_[position], name)) continue;
      positions_[column] = position;
      // A spreadsheet may drop an empty label from the end of a row.
      if (column != kLabel) cells_needed_ = std::max(cells_needed_, position + 1);
    }
  }
  cells_named_ = cells_.size();
  return true;
}

std::optional<Row> TraceReader::ReadLine(std::string_view line) {
  if (line.substr(0, 2) == "# ") return std::nullopt;  // Not "#" alone, which begins a spreadsheet's errors.
  const std::string_view record = SplitRecord(line);
  const auto is_filled = [](std::string_view cell) { return !cell.empty() && cell != "\x1a"; };
  const auto filled = std::count_if(cells_.begin(), cells_.end(), is_filled);
  if (filled == 0) return std::nullopt;
  if (filled == 1 && !lines_.Unfinished()) {
    const std::string_view text = *std::find_if(cells_.begin(), cells_.end(), is_filled);
    if (text.find("0x") == std::string_view::npos && (text.front() < '0' || text.front() > '9')) {
      notes_.Add("skipped a title", Line(), text);
      return std::nullopt;
    }
  }
  try {
    return ParseRow(record);
  } catch (const BadLine&) {
    if (ReadHeader()) return std::nullopt;  // Repeated, as at the top of each page.
    throw;
  }
}

// Gives the text that cells_ points into.
std::string_view TraceReader::SplitRecord(std::string_view line) {
  constexpr int kMostLines = 20;
  if (SplitCells(line, delimiter_, cells_)) return line;
  const std::size_t first = Line();
  const bool cut_off = lines_.Unfinished();
  record_ = line;
  for (int count = 1; count < kMostLines && !cut_off && lines_.Next(line); ++count) {
    // A stray quote must not swallow rows.
    if (SplitCells(line, delimiter_, cells_) && cells_.size() >= cells_needed_) break;
    if (SplitCells(record_.append(" ").append(line), delimiter_, cells_)) {
      if (cells_.size() > cells_named_) break;
      notes_.Add("a quoted cell spans lines", first);
      return record_;
    }
  }
  if (cut_off) throw BadLine("a quote is not closed");
  throw std::runtime_error(fmt::format("line {}: a quote is not closed", first));
}

Row TraceReader::ParseRow(std::string_view record) {
  while (cells_.size() > cells_named_ && cells_.back().empty()) cells_.pop_back();
  if (cells_.size() < cells_needed_ || cells_.size() > cells_named_) {
    throw BadLine(fmt::format("{} cells, where the header has {}", cells_.size(), cells_named_));
  }
  Row row;
  row.action = ParseAction(Cell(kAction));
  row.thread = ParseCount("Thread", Cell(kThread), delimiter_);
  row.pointer = ParseAddress("Pointer", Cell(kPointer));
  row.bytes = ParseCount("Size", Cell(kSize), delimiter_);
  row.stream = ParseAddress("Stream", Cell(kStream));
  ParsePlace(row);
  if (positions_[kLabel]) row.label = ParseLabel(record, delimiter_, *positions_[kLabel]);
  row.microseconds = Elapsed(Cell(kTime));
  if (lines_.Unfinished() && positions_[kMemory] != cells_.size() - 1) {
    notes_.Add("the last row has no line end, so its last cell may have been cut short", Line());
  }
  return row;
}

void TraceReader::ParsePlace(Row& row) const {
  if (positions_[kDevice] && Cell(kDevice).substr(0, 2) == "-1" &&
      ParseCount("Device", Cell(kDevice).substr(1), delimiter_) == 1) {
    row.device = -1;
  } else if (positions_[kDevice]) {
    const std::uint64_t device = ParseCount("Device", Cell(kDevice), delimiter_);
    if (device > kLargestDevice) throw BadLine(fmt::format("Device {} is above {}", device, kLargestDevice));
    row.device = static_cast<int>(device);
  }
  if (positions_[kMemory]) row.memory = ParseMemory(Cell(kMemory));
}

// The clock wraps at midnight, and threads may write slightly out of turn: the shorter way round is the true one.
std::int64_t TraceReader::Elapsed(std::string_view cell) {
  constexpr std::int64_t kPlausibleStepBack = 1'000'000;
  const ClockReading reading = ParseTime(cell);
  const ClockReading latest = latest_reading_.value_or(reading);
  const std::int64_t period = std::min(reading.period, latest.period);
  std::int64_t step = (((reading.microseconds - latest.microseconds) % period) + period) % period;
  if (step > period / 2) step -= period;
  if (step < -kPlausibleStepBack)
    notes_.Add("the time steps back; rows are replayed in the file's order", Line(), cell);
  if (step >= 0 || step < -kPlausibleStepBack) latest_reading_ = reading;
  elapsed_ = std::min(elapsed_ + std::max<std::int64_t>(step, 0), ClockReading::kNoPeriod);  // Lest it overflow.
  return elapsed_;
}

}  // namespace replay
