// Keeping the layer's own locks from ThreadSanitizer. If it saw them, any two CUDA calls would seem ordered, and so
// would most races in the code under test. Without the sanitizer all of this does nothing.
#pragma once

#include <mutex>

namespace harness {

/// For a scope, the sanitizer sees neither this thread's memory accesses nor its synchronisation. Scopes nest.
class Unseen {
 public:
  Unseen();
  ~Unseen();
  Unseen(const Unseen&) = delete;
  Unseen& operator=(const Unseen&) = delete;
};

/// Suspends the enclosing Unseen scopes.
class Seen {
 public:
  Seen();
  ~Seen();
  Seen(const Seen&) = delete;
  Seen& operator=(const Seen&) = delete;

 private:
  int depth_;
};

class UnseenLock {
 public:
  explicit UnseenLock(std::mutex& mutex) : lock_(mutex) {}

 private:
  Unseen unseen_;
  std::scoped_lock<std::mutex> lock_;
};

/// The orderings that CUDA does promise: what a thread did before ReleaseTo happens before what one does after
/// AcquireFrom on the same token. Both work inside an Unseen scope.
void ReleaseTo(void* token);
void AcquireFrom(void* token);

bool UnderThreadSanitizer();

}  // namespace harness
