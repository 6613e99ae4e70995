// A program that uses only CUB's interface and CUDA's, as data.
#pragma once

#include <climits>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace differential {

inline constexpr int kDevices = 2;
inline constexpr std::size_t kMaxSteps = 128;
inline constexpr int kRepeats = 70;  // Enough for the overlay to let the stream's frees share a fence.
inline constexpr unsigned kNoTopBin = UINT_MAX;
inline constexpr std::size_t kNoCap = SIZE_MAX;

/// The allocator's constructor, and how the program is compiled. The values here are those of CUB's default one.
struct Settings {
  bool is_default = true;
  unsigned growth = 8;
  unsigned min_bin = 3;
  unsigned max_bin = 7;
  std::size_t cap = (std::size_t{6} << 20U) - 1;
  bool per_thread_build = false;
};

/// What CUB rounds a request up to. Zero if that is above the top bin.
std::size_t BinBytes(const Settings& settings, std::size_t bytes);

/// Created streams are numbered from 0. These three name another stream on each device.
inline constexpr int kNullStream = -1;
inline constexpr int kLegacyStream = -2;
inline constexpr int kPerThreadStream = -3;

/// Says which stream the null stream is.
inline int Resolved(const Settings& settings, int stream) {
  if (stream != kNullStream) return stream;
  return settings.per_thread_build ? kPerThreadStream : kLegacyStream;
}

enum class Action {
  kAllocate,     // `block`, of `bytes`, on `stream`.
  kFree,         // `block`.
  kRepeat,       // Allocates and frees such a block kRepeats times, with no use.
  kFlush,        // FreeAllCached.
  kSetCap,       // To `bytes`.
  kUse,          // Queues work on all of `block` on `stream`.
  kGate,         // Holds `stream` back behind `gate`.
  kOpen,         // `gate`.
  kOrder,        // Makes `stream` wait for what `earlier` has queued.
  kSynchronize,  // `stream`.
  kSynchronizeDevice,
  kCreateBlocking,     // `stream`.
  kCreateNonBlocking,  // `stream`.
  kDestroy,            // `stream`.
  kExit,               // The thread. Thread 0 never does.
};

/// How an allocation or a free tells the allocator its device.
enum class DeviceIs { kCurrent, kCurrentAndNamed, kOnlyNamed };

struct Step {
  Action action = Action::kFlush;
  int thread = 0;
  int device = 0;  // Of the block and the streams.
  int block = 0;
  int stream = kNullStream;
  int earlier = kNullStream;
  int gate = 0;
  std::size_t bytes = 0;
  DeviceIs device_is = DeviceIs::kCurrent;
};

inline int CurrentDevice(const Step& step) {
  return step.device_is == DeviceIs::kOnlyNamed ? (step.device + 1) % kDevices : step.device;
}

/// Each step ends before the next begins, whichever threads take them. The allocator is destroyed after the last.
struct Program {
  Settings settings;
  std::vector<Step> steps;
};

/// One line a step, numbered from 1.
std::string Describe(const Program& program);

}  // namespace differential
