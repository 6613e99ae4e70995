#include "stress/runtime/sanitizer.hpp"

#include <utility>

// Weak, so they are null unless the sanitizer's runtime is linked.
extern "C" {
[[gnu::weak]] void AnnotateIgnoreReadsBegin(const char* file, int line);  // Covers writes too.
[[gnu::weak]] void AnnotateIgnoreReadsEnd(const char* file, int line);
[[gnu::weak]] void AnnotateIgnoreSyncBegin(const char* file, int line);
[[gnu::weak]] void AnnotateIgnoreSyncEnd(const char* file, int line);
[[gnu::weak]] void AnnotateHappensBefore(const char* file, int line, void* token);
[[gnu::weak]] void AnnotateHappensAfter(const char* file, int line, void* token);
}

namespace harness {
namespace {

thread_local int unseen_depth = 0;

void SetUnseenDepth(int depth) {
  if (!UnderThreadSanitizer()) return;
  const int previous = std::exchange(unseen_depth, depth);
  if (previous == 0 && depth > 0) {
    AnnotateIgnoreReadsBegin(__FILE__, __LINE__);
    AnnotateIgnoreSyncBegin(__FILE__, __LINE__);
  } else if (previous > 0 && depth == 0) {
    AnnotateIgnoreSyncEnd(__FILE__, __LINE__);
    AnnotateIgnoreReadsEnd(__FILE__, __LINE__);
  }
}

}  // namespace

bool UnderThreadSanitizer() { return AnnotateIgnoreSyncBegin != nullptr; }

Unseen::Unseen() { SetUnseenDepth(unseen_depth + 1); }
Unseen::~Unseen() { SetUnseenDepth(unseen_depth - 1); }

Seen::Seen() : depth_(unseen_depth) { SetUnseenDepth(0); }
Seen::~Seen() { SetUnseenDepth(depth_); }

void ReleaseTo(void* token) {
  if (!UnderThreadSanitizer()) return;
  const Seen seen;
  AnnotateHappensBefore(__FILE__, __LINE__, token);
}

void AcquireFrom(void* token) {
  if (!UnderThreadSanitizer()) return;
  const Seen seen;
  AnnotateHappensAfter(__FILE__, __LINE__, token);
}

}  // namespace harness
