#pragma once

#include <array>
#include <cstdarg>
#include <cstdio>

#include "../../observer.hpp"
#include "../../options.hpp"
#include "../gpu/errors.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

inline void LogToStandardError(const char* line) noexcept {
  (void)std::fprintf(stderr, "caching_allocator: %s\n", line);
}

inline void LogLine(const Options& options, const char* line) noexcept {
  if (!options.log) return LogToStandardError(line);
  try {
    options.log(line);
  } catch (...) {  // NOLINT(bugprone-empty-catch): a broken sink must not lose a block.
  }
}

// NOLINTNEXTLINE(modernize-avoid-variadic-functions): only then does the compiler check each format.
[[gnu::format(printf, 2, 3)]] inline void Log(const Options& options, const char* format, ...) noexcept {
  std::array<char, 512> line{};
  std::va_list arguments;
  va_start(arguments, format);
  (void)std::vsnprintf(line.data(), line.size(), format, arguments);
  va_end(arguments);
  LogLine(options, line.data());
}

// For Options::debug.
class LogObserver final : public Observer {
 public:
  explicit LogObserver(const Options& options) : options_(options) {}

  void OnAllocate(const BlockEvent& block) override { Note("allocate", block); }
  void OnFree(const BlockEvent& block) override { Note("free", block); }

  void OnFailure(const FailureEvent& request) override {
    Log(options_, "%s allocate of %zu bytes failed: %s", NameOf(request.memory), request.requested_bytes,
        ErrorName(static_cast<cudaError_t>(request.error)));
  }

 private:
  void Note(const char* action, const BlockEvent& block) const {
    Log(options_, "%s %s %p: %zu of %zu bytes, device %d, stream %p%s%s", NameOf(block.memory), action, block.pointer,
        block.requested_bytes, block.bytes, block.device, static_cast<void*>(block.stream),
        *block.label != '\0' ? ", label " : "", block.label);
  }

  const Options& options_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
