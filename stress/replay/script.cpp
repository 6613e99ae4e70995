#include "stress/replay/script.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <stdexcept>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "stress/common/files.hpp"
#include "stress/replay/trace_reader.hpp"

namespace replay {
namespace {

constexpr std::uint64_t kLegacyStream = 1;
constexpr std::uint64_t kPerThreadStream = 2;
constexpr std::uint64_t kLargestSize = std::uint64_t{1} << 48U;
constexpr std::uint64_t kBatchSize = 4096;

class ScriptWriter;

struct LiveBlock {
  ScriptWriter* writer = nullptr;
  std::size_t line = 0;
  Operation allocation;
};

class ScriptWriter {
 public:
  explicit ScriptWriter(const Row& first) {
    script_.memory = first.memory;
    script_.device = first.device;
    const stress::TemporaryFolder folder;
    script_.file = std::make_unique<std::fstream>(folder.path() / "script",
                                                  std::ios::in | std::ios::out | std::ios::trunc | std::ios::binary);
  }

  Operation Allocate(const Row& row, std::uint16_t label) {
    if (spare_slots_.empty()) spare_slots_.push_back(static_cast<std::uint32_t>(script_.slots++));
    const std::uint32_t slot = spare_slots_.back();
    spare_slots_.pop_back();
    script_.largest_request = std::max(script_.largest_request, row.bytes);
    requested_ += row.bytes;
    if (requested_ > script_.peak_requested) {
      script_.peak_requested = requested_;
      script_.busiest_operation = script_.operations;
    }
    return Write(row, {row.microseconds, row.bytes, slot, 0, 0, label});
  }

  void Free(const Row& row, Operation allocation) {
    spare_slots_.push_back(allocation.slot);
    requested_ -= allocation.bytes;
    script_.stream_ends[allocation.stream] = script_.operations;
    allocation.microseconds = row.microseconds;
    allocation.frees = 1;
    Write(row, allocation);
  }

  void NeverFree(const Operation& allocation) { script_.stream_ends[allocation.stream] = UINT64_MAX; }

  Script Finish() {
    if (!script_.file->flush()) throw std::runtime_error("cannot write a temporary file; is TMPDIR full?");
    return std::move(script_);
  }

 private:
  Operation Write(const Row& row, Operation operation) {
    // One handle names a stream for each device if it is the legacy one, and for each thread too if it is per-thread.
    const std::uint64_t handle = std::max(row.stream, kLegacyStream);
    const bool by_device = handle <= kPerThreadStream && IsPortable(script_.memory);
    operation.stream = Use(streams_, {handle, by_device ? row.device : 0, handle == kPerThreadStream ? row.thread : 0},
                           script_.stream_ends);
    operation.thread = Use(threads_, row.thread, script_.thread_ends);
    if (std::exchange(last_thread_, operation.thread) != operation.thread) ++script_.changes_of_thread;
    script_.file->write(reinterpret_cast<const char*>(&operation), sizeof operation);
    ++script_.operations;
    return operation;
  }

  template <typename Numbers>
  std::uint32_t Use(Numbers& numbers, const typename Numbers::key_type& key, std::vector<std::uint64_t>& ends) const {
    const std::uint32_t number = numbers.try_emplace(key, static_cast<std::uint32_t>(numbers.size())).first->second;
    ends.resize(numbers.size());
    ends[number] = script_.operations;
    return number;
  }

  Script script_;
  std::uint64_t requested_ = 0;
  std::vector<std::uint32_t> spare_slots_;
  std::map<std::tuple<std::uint64_t, int, std::uint64_t>, std::uint32_t> streams_;
  std::unordered_map<std::uint64_t, std::uint32_t> threads_;
  std::uint32_t last_thread_ = 0;
};

class TraceCompiler {
 public:
  explicit TraceCompiler(Notes& notes) : notes_(notes) {}

  void Add(const Row& row, std::size_t line) {
    if (row.action == Row::Action::kFailure) return notes_.Add("a failed allocation, which is not replayed", line);
    if (row.pointer == 0 && (row.bytes == 0 || row.action == Row::Action::kFree)) return;  // RMM's empty blocks.
    if (row.action == Row::Action::kFree) return Free(row, line);
    Allocate(row, line);
  }

  std::vector<Script> Finish() {
    for (const auto& [pointer, block] : live_) block.writer->NeverFree(block.allocation);
    std::vector<Script> scripts;
    scripts.reserve(writers_.size());
    for (auto& [order, writer] : writers_) scripts.push_back(writer.Finish());
    return scripts;
  }

  [[nodiscard]] std::vector<std::string> Labels() const {
    std::vector<std::string> labels(label_numbers_.size());
    for (const auto& [label, number] : label_numbers_) labels[number] = label;
    return labels;
  }

 private:
  std::uint16_t NumberOf(const std::string& label) {
    const auto next = static_cast<std::uint16_t>(label_numbers_.size());
    const bool fits = label_numbers_.size() < UINT16_MAX || label_numbers_.count(label) != 0;
    return label_numbers_.try_emplace(fits ? label : "(too many labels)", next).first->second;
  }

  void Allocate(const Row& row, std::size_t line) {
    if (row.pointer == 0 || row.bytes > kLargestSize) {
      throw std::runtime_error(
          fmt::format("line {}: no allocation of {} bytes at {:#x} can have succeeded", line, row.bytes, row.pointer));
    }
    const auto [entry, added] = live_.try_emplace(row.pointer);
    if (!added) {
      throw std::runtime_error(
          fmt::format("line {}: {:#x} is allocated again, but has been live since line {}: a row is missing or "
                      "repeated, or the rows were sorted",
                      line, row.pointer, entry->second.line));
    }
    ScriptWriter& writer =
        writers_.try_emplace({row.memory, IsPortable(row.memory) ? 0 : row.device}, row).first->second;
    entry->second = {&writer, line, writer.Allocate(row, NumberOf(row.label))};
  }

  void Free(const Row& row, std::size_t line) {
    const auto entry = live_.find(row.pointer);
    if (entry == live_.end()) return notes_.Add("a free of a block that is not live, which is left out", line);
    const LiveBlock& block = entry->second;
    if (row.bytes != block.allocation.bytes) notes_.Add("a free whose size differs; the allocation's is used", line);
    block.writer->Free(row, block.allocation);
    live_.erase(entry);
  }

  Notes& notes_;
  std::unordered_map<std::string, std::uint16_t> label_numbers_{{"", 0}};
  std::map<std::pair<Memory, int>, ScriptWriter> writers_;  // By kind and device.
  std::unordered_map<std::uint64_t, LiveBlock> live_;       // By address, which no two kinds of memory share.
};

}  // namespace

std::string Script::Title() const {
  if (IsPortable(memory)) return KindOf(memory).title;
  return device < 0 ? "Unknown device" : fmt::format("{} {}", KindOf(memory).title, device);
}

std::size_t Script::MomentsUpTo(const Operation& operation, std::uint64_t performed, std::int64_t length) const {
  const double share = length > 0 ? static_cast<double>(operation.microseconds) / static_cast<double>(length)
                                  : static_cast<double>(performed) / static_cast<double>(operations);
  return std::min(static_cast<std::size_t>(share * kMoments) + 1, kMoments);
}

void Script::Read(const std::function<void(const std::vector<Operation>&)>& visit) const {
  file->seekg(0);
  std::vector<Operation> batch;
  for (std::uint64_t left = operations; left > 0; left -= batch.size()) {
    batch.resize(std::min(left, kBatchSize));
    file->read(reinterpret_cast<char*>(batch.data()), static_cast<std::streamsize>(batch.size() * sizeof(Operation)));
    if (!*file) throw std::runtime_error("cannot read a temporary file");
    visit(batch);
  }
}

Trace CompileTrace(std::istream& input, const Progress& progress) {
  Notes notes;
  TraceReader reader(input, notes);
  TraceCompiler compiler(notes);
  Trace trace;
  while (const std::optional<Row> row = reader.Next()) {
    compiler.Add(*row, reader.Line());
    if (++trace.rows % kBatchSize == 0 && progress) progress(fmt::format("reading the trace: {} rows", trace.rows));
    trace.microseconds = row->microseconds;
  }
  trace.scripts = compiler.Finish();
  trace.labels = compiler.Labels();
  trace.notes = notes.Texts();
  if (trace.scripts.empty()) throw std::runtime_error("the trace holds no allocation");
  return trace;
}

}  // namespace replay
