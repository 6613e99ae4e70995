// All that the public headers see of the engine. The calls are virtual, so only a file that constructs an allocator
// compiles the engine's code, and an allocator always runs the copy in the library that constructed it.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "../../observer.hpp"
#include "../../options.hpp"
#include "../../statistics.hpp"

struct CUctx_st;  // NOLINT(readability-identifier-naming): the driver's name.

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

inline constexpr int kNoDevice = -1;

// Whether the memory's next user comes after the stream's queued work, as the GPU does and the CPU does not.
enum class Reuse : std::uint8_t { kInStreamOrder, kWhenFinished };

// Which class a free was called on: one of our own, or one that stands in for CUB's or CMS's.
enum class Spelling : std::uint8_t { kOwn, kCub };

struct Request {
  int device = kNoDevice;  // Where device memory is wanted. kNoDevice: the current one, or an attached stream's own.
  std::size_t bytes = 0;
  cudaStream_t stream = nullptr;
  Reuse reuse = Reuse::kInStreamOrder;
};

class Text;

// Takes one line of a report, with no newline.
using LineSink = std::function<void(const char*)>;
using BlockSink = std::function<void(LiveBlock&)>;

// AllocatorBase documents the methods that it forwards.
// No stream given here is the null handle, unless a method says so.
class AbstractPool {
 public:
  AbstractPool(const AbstractPool&) = delete;
  AbstractPool& operator=(const AbstractPool&) = delete;
  virtual ~AbstractPool() = default;

  // At the allocator's end. The pool itself may last longer, for the sake of its peers or of a graph.
  virtual void Close() noexcept = 0;
  // The library that has the pool's code will stay in place after a dlclose. The caller holds no lock.
  virtual void KeepCodeLoaded() noexcept = 0;

  // With the environment's changes.
  [[nodiscard]] virtual const Options& GetOptions() const = 0;
  [[nodiscard]] virtual const char* ConfigurationError() const = 0;
  [[nodiscard]] virtual const std::size_t& MaxCachedBytes() const = 0;

  // --- Blocks.

  virtual cudaError_t Allocate(const Request& request, void** pointer) noexcept = 0;
  // `stream` is FreeAsync's, or null for a plain free.
  virtual cudaError_t Free(int device, void* pointer, cudaStream_t stream, Spelling spelling) noexcept = 0;
  virtual cudaError_t FreeIdle(void* pointer) noexcept = 0;
  virtual cudaError_t RecordStream(const void* pointer, cudaStream_t stream) noexcept = 0;
  // Of the live block that holds this address, with no CUDA call.
  virtual cudaError_t DescribeBlock(const void* pointer, BlockEvent& event) noexcept = 0;
  // The context of a live block's device memory, or for other memory that of its stream. Null if that context has died.
  virtual cudaError_t FindContextOfBlock(const void* pointer, CUctx_st*& handle) noexcept = 0;
  // Waits as cudaFree does, for each context that could be using a live block.
  virtual cudaError_t DrainContextsOfBlock(const void* pointer) noexcept = 0;

  // --- Streams. Attach refuses the null handle, and gives a key.
  // For Detach, zero means whichever stream has the handle.

  virtual cudaError_t Attach(cudaStream_t stream, std::uint64_t& key) noexcept = 0;
  virtual cudaError_t Detach(cudaStream_t stream, std::uint64_t key) noexcept = 0;
  virtual cudaError_t JoinGraphSet(cudaStream_t stream, std::uint64_t set) noexcept = 0;

  // --- Limits.

  virtual cudaError_t Reserve(std::size_t bytes, cudaStream_t stream) noexcept = 0;
  virtual cudaError_t Trim(std::size_t keep_bytes) noexcept = 0;
  virtual cudaError_t SetMaxCachedBytes(std::size_t bytes) noexcept = 0;
  // For one device, and never above Options::max_total_bytes. It releases nothing.
  virtual cudaError_t SetHardLimit(int device, std::size_t bytes) noexcept = 0;

  // --- Observers and counters. In a forked child there are no counters.

  virtual cudaError_t AddObserver(std::shared_ptr<Observer> observer) noexcept = 0;
  virtual cudaError_t RemoveObserver(const Observer& observer) noexcept = 0;
  virtual void ResetPeaks() noexcept = 0;
  virtual Statistics Stats() = 0;
  // These two make no CUDA call, and so count every cached byte as idle. kNoDevice means all devices.
  virtual Statistics Tally() = 0;
  virtual Usage TotalUsage(int device) = 0;
  // What is wrong with the books, or null. For tests: no other thread may be in the allocator.
  [[nodiscard]] virtual const char* Validate() = 0;

  // --- Who holds the memory. Only ListLiveBlocks and a sink allocate.

  virtual void ListLiveBlocks(const BlockSink& out) = 0;
  virtual void Report(const LineSink& out) = 0;
  // Adds why this thread's allocation has just run out of memory, with the totals and the top holders.
  virtual void ExplainShortage(Text& text) noexcept = 0;

 protected:
  AbstractPool() = default;
};

// These three, and the constructors that call them, are templates so that only a file which calls them compiles them.

// `debug` is read by each allocate and free. It is not const, or GCC 16 would warn that it has no value yet.
// If this function were inlined, its cold calls would make its caller cold too.
template <typename = void>
[[gnu::noinline]] std::shared_ptr<AbstractPool> MakePool(const Options& options, Memory memory, bool* debug);

// From now on a device allocator frees another's blocks too, as CUB's does.
template <typename = void>
void NoteOverlay() noexcept;

struct Label;

struct LabelScope {
  const Label** current;  // The thread's.
  const Label* outer;     // What to put back there.
};

template <typename = void>
LabelScope EnterLabel(std::string_view name) noexcept;

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
