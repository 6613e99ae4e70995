// Writes operations as CSV. docs/reference.md defines the format.
#pragma once

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cinttypes>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>
#include <new>
#include <string>
#include <string_view>
#include <utility>

#include "../../options.hpp"
#include "../base/lookup_table.hpp"
#include "../base/os.hpp"
#include "../base/text.hpp"
#include "log.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

struct TraceRow {
  const char* action = nullptr;
  std::uint64_t pointer = 0;
  std::size_t bytes = 0;
  std::uint64_t stream = 0;
  int device = -1;
  const char* memory = nullptr;
  const char* label = "";
};

using LabelCell = std::array<char, (2 * kLongestLabel) + 4>;

// In quotes unless it is empty. An apostrophe goes before what a spreadsheet might take for a formula, and so also
// before another apostrophe.
inline LabelCell AsCell(std::string_view label) {
  LabelCell cell{};
  if (label.empty()) return cell;
  char* next = cell.data();
  *next++ = '"';
  if (label.find_first_of("=+-@ '") == 0) *next++ = '\'';
  for (const char letter : label) {
    if (letter == '"') *next++ = '"';
    *next++ = letter;
  }
  *next = '"';
  return cell;
}

// Each row is one unbuffered write, so threads need no lock, a crash loses nothing and a forked child repeats nothing.
class TraceFile {
 public:
  explicit TraceFile(std::string path) : path_(std::move(path)) {}

  // All of a process's allocators, in whichever shared library, share a file, which therefore stays open until exit.
  [[gnu::visibility("default"), gnu::cold]] static TraceFile& For(const Options& options) {
    static std::mutex mutex;
    static auto* const files = new std::map<std::pair<long, std::string>, TraceFile>;  // Guarded by mutex.
    const std::string path = WithProcessId(options.trace_file);
    const std::scoped_lock lock(mutex);
    const auto [entry, added] = files->try_emplace({ProcessId(), path}, path);
    if (added) entry->second.Open(options);
    return entry->second;
  }

  // False in a forked child, which needs a file of its own.
  [[nodiscard]] bool WasOpenedHere() const { return process_ == ProcessId(); }

  void Write(const TraceRow& row, const Options& options) noexcept {
    using std::chrono::microseconds;
    const long long now =
        std::chrono::duration_cast<microseconds>(std::chrono::system_clock::now().time_since_epoch()).count();
    const long long seconds = now / 1'000'000;
    std::array<char, 192 + sizeof(LabelCell)> line{};
    (void)std::snprintf(line.data(), line.size(),
                        "%ld,%02lld:%02lld:%02lld.%06lld,%s,0x%" PRIx64 ",%zu,0x%" PRIx64 ",%d,%s,%s\n", ThreadId(),
                        seconds / 3600 % 24, seconds / 60 % 60, seconds % 60, now % 1'000'000, row.action, row.pointer,
                        row.bytes, row.stream, row.device, row.memory, AsCell(row.label).data());
    Append(line.data(), options);
  }

 private:
  [[gnu::cold]] static std::string WithProcessId(std::string path) {
    for (std::size_t at = path.find("%p"); at != std::string::npos; at = path.find("%p", at)) {
      path.replace(at, 2, std::to_string(ProcessId()));
    }
    return path;
  }

  // Two processes in one file would read as one program with twice the memory. On a shared file system even their ids
  // may be the same, and then the id is added again.
  [[gnu::cold]] void Open(const Options& options) {
    int error = file_.Create(path_.c_str());
    const bool is_taken = error == EWOULDBLOCK;
    for (; error == EWOULDBLOCK; error = file_.Create(path_.c_str())) {
      const std::size_t dot = path_.find_last_of("./");
      path_.insert(dot != std::string::npos && path_[dot] == '.' ? dot : path_.size(), '.' + std::to_string(process_));
    }
    if (error != 0) return Stop(error, options);
    if (is_taken) Log(options, "another process writes that trace, so this one writes %s", path_.c_str());
    Append("Thread,Time,Action,Pointer,Size,Stream,Device,Memory,Label\n", options);
  }

  void Append(std::string_view text, const Options& options) noexcept {
    if (stopped_.load()) return;
    if (const int error = file_.Append(text)) Stop(error, options);
  }

  // A trace that ends early can still be replayed. One with a gap cannot.
  [[gnu::cold]] void Stop(int error, const Options& options) noexcept {
    if (!stopped_.exchange(true))
      Log(options, "tracing stops: cannot write %s: %s", path_.c_str(), std::strerror(error));
  }

  std::string path_;
  const long process_ = ProcessId();
  AppendOnlyFile file_;
  std::atomic<bool> stopped_{false};
};

// For Options::trace_file.
class TraceObserver final : public Observer {
 public:
  explicit TraceObserver(const Options& options) : options_(options), file_(TraceFile::For(options)) {}

  void OnAllocate(const BlockEvent& block) override { Write("allocate", block.pointer, block); }
  void OnFree(const BlockEvent& block) override { Write("free", block.pointer, block); }
  void OnFailure(const FailureEvent& request) override { Write("allocate failure", nullptr, request); }

 private:
  template <typename Event>
  void Write(const char* action, const void* pointer, const Event& event) const noexcept try {
    const TraceRow row{
        action,     KeyOf(pointer), event.requested_bytes, KeyOf(event.stream), event.device, NameOf(event.memory),
        event.label};
    (file_.WasOpenedHere() ? file_ : TraceFile::For(options_)).Write(row, options_);
  } catch (const std::bad_alloc&) {
    Log(options_, "the trace %s lacks a row: the host is out of memory", options_.trace_file.c_str());
  }

  const Options& options_;
  TraceFile& file_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
