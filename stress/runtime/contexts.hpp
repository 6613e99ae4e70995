// The driver's contexts, for tests and scenarios. Nothing here is intercepted. A failure throws std::runtime_error.
#pragma once

struct CUctx_st;

namespace harness {

using ContextHandle = CUctx_st*;  // The driver's CUcontext.

enum class ContextKind {
  kCreated,  // As from cuCtxCreate: it has its own memory, and does not start the device's primary context.
  kGreen,    // A part of the primary context, which it starts and whose memory it uses.
};

/// True on the simulator, and on the cuda back end if the driver and its headers are new enough.
bool SupportsContexts(ContextKind kind);

/// Owns a context. Neither making nor destroying one changes any thread's stack of contexts. On a GPU, make it before
/// closing a gate: loading its kernels may wait for those that run.
class OwnedContext {
 public:
  explicit OwnedContext(ContextKind kind, int device = 0);
  ~OwnedContext();
  OwnedContext(const OwnedContext&) = delete;
  OwnedContext& operator=(const OwnedContext&) = delete;

  /// The same after Destroy.
  [[nodiscard]] ContextHandle Handle() const { return handle_; }
  /// From any thread. Waits for a created context's work, and not for a green one's.
  void Destroy();

 private:
  ContextHandle handle_ = nullptr;
  bool destroyed_ = false;
};

/// Pushes a context on this thread's stack, and pops whichever is on top when the scope ends.
class ScopedContext {
 public:
  explicit ScopedContext(ContextHandle context);
  explicit ScopedContext(const OwnedContext& context) : ScopedContext(context.Handle()) {}
  ~ScopedContext();
  ScopedContext(const ScopedContext&) = delete;
  ScopedContext& operator=(const ScopedContext&) = delete;
};

/// Null if this thread has none.
ContextHandle CurrentContext();
/// Empties this thread's stack, so that no context is current.
void ClearCurrentContext();

/// Whether the device's primary context is active. Every back end begins with all of them so; cudaDeviceReset stops
/// one.
bool IsDeviceStarted(int device);

}  // namespace harness
