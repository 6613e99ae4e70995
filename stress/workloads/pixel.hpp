// The allocations of one event of CMS pixel tracking (pixeltrack-standalone, src/cuda, commit 26c034aa).
#pragma once

#include <array>
#include <cmath>
#include <cstddef>

#include "stress/common/random.hpp"

namespace workloads::pixel {

/// The two quantities that vary between events.
struct Event {
  std::size_t words;  // Raw detector words.
  std::size_t hits;
};

// Over 1,000 recorded events.
inline constexpr Event kSmallestEvent{27058, 6826};
inline constexpr Event kMedianEvent{59587, 15029};
inline constexpr Event kLargestEvent{93754, 23834};

/// Most often near the median, and never outside the recorded range.
inline Event DrawEvent(stress::Random& random) {
  constexpr std::size_t kSteps = 1000;
  const double offset = (static_cast<double>(random.Below(kSteps) + random.Below(kSteps)) / kSteps) - 1;
  const Event& extreme = offset < 0 ? kSmallestEvent : kLargestEvent;
  const auto toward = [share = std::abs(offset)](std::size_t median, std::size_t end) {
    return static_cast<std::size_t>((static_cast<double>(median) * (1 - share)) + (static_cast<double>(end) * share));
  };
  return {toward(kMedianEvent.words, extreme.words), toward(kMedianEvent.hits, extreme.hits)};
}

/// As the generated events on which the program was traced: spread evenly, and smaller than recorded ones.
inline Event DrawGeneratedEvent(stress::Random& random) {
  constexpr Event kSmallest{18772, 5821};
  constexpr Event kLargest{48400, 14987};
  const auto between = [share = random.Fraction()](std::size_t low, std::size_t high) {
    return low + static_cast<std::size_t>(static_cast<double>(high - low) * share);
  };
  return {between(kSmallest.words, kLargest.words), between(kSmallest.hits, kLargest.hits)};
}

/// An event owns up to three streams while it runs.
enum class Stream { kMain, kBeamSpot, kCopyBack };
inline constexpr std::array kStreams{Stream::kMain, Stream::kBeamSpot, Stream::kCopyBack};

struct Buffer {
  bool pinned;
  std::size_t fixed_bytes;
  std::size_t bytes_per_word = 0;
  std::size_t bytes_per_hit = 0;
  Stream stream = Stream::kMain;

  [[nodiscard]] constexpr std::size_t Bytes(const Event& event) const {
    return fixed_bytes + (bytes_per_word * event.words) + (bytes_per_hit * event.hits);
  }
};

constexpr Buffer Device(std::size_t bytes, Stream stream = Stream::kMain) { return {false, bytes, 0, 0, stream}; }
constexpr Buffer Pinned(std::size_t bytes, Stream stream = Stream::kMain) { return {true, bytes, 0, 0, stream}; }
constexpr Buffer PerWord(std::size_t bytes) { return {false, 0, bytes}; }
constexpr Buffer PerHit(std::size_t bytes, std::size_t extra = 0) { return {false, extra, 0, bytes}; }

// clang-format off
inline constexpr std::array kBuffers{
    /*  1 */ Device(600000), Device(600000), Device(600000), Device(600000), Device(1200000),
    /*  6 */ Device(1200000), Device(1200000), Pinned(40), Device(40), Device(16),
    /* 11 */ Device(3600000), Pinned(16), Device(8004), Device(8000), Device(8000),
    /* 16 */ Device(8004), Pinned(32), Device(32), Pinned(8), PerWord(4),
    /* 21 */ PerWord(1), Device(44, Stream::kBeamSpot), Pinned(152), Device(152), Device(3560),
    /* 26 */ PerHit(8), PerHit(36, 44), Device(103432), Device(3965056), Device(16),
    /* 31 */ Device(16), Device(393224), Device(49192), Device(24), PerHit(516),
    /* 36 */ Device(16252928), Device(18350080), Device(2359296), Device(2359296), Device(786432),
    /* 41 */ Device(215044), Device(622600), Pinned(215044), Pinned(3965056, Stream::kCopyBack)};

// In the lists below, +n allocates buffer n (counted from 1) and -n frees it. An event is kModules then kEventEnd, or,
// when its results go back to the host, kModules, kCopyBack, then kEventEndAfterCopyBack.

/// Buffers are freed here while the kernels and copies that use them may still be queued.
inline constexpr std::array kModules{
    +1, +2, +3, +4, +5, +6, +7, +8, +9, -8, +10, +11, +12, +13, +14, +15, +16, +17, +18, -17, +19, +20, +21, -21, -20,
    +22, -19, +23, +24, +25, +26, +27, +28, -23, +29, +30, +31, +32, +33, +34, +35, +36, +37, +38, +39, +40,
    -40, -39, -38, -34, -33, -32, -35, -37, -31, -30, -36, +41, +42, -42};
inline constexpr std::array kCopyBack{+43, +44};

/// Run by whichever thread ends the event.
inline constexpr std::array kEventEnd{
    -22, -7, -6, -9, -5, -4, -3, -2, -1, -18, -16, -15, -14, -13, -12, -10, -11, -24, -25, -28, -27, -26, -29, -41};
inline constexpr std::array kEventEndAfterCopyBack{
    -22, -7, -6, -9, -5, -4, -3, -2, -1, -18, -16, -15, -14, -13, -12, -10, -11, -24, -25, -28, -27, -26, -29,
    -44, -41, -43};
// clang-format on

/// The program waits for its clusters before this step of kModules, and any thread may then go on.
inline constexpr int kFirstStepAfterClusters = -19;

// The two buffers that a second stream reads.
inline constexpr int kBeamSpotBuffer = 22;  // Read on Stream::kMain.
inline constexpr int kTracksBuffer = 29;    // Read on Stream::kCopyBack.

/// How many kernels the benchmark launches after a step, in place of the program's own.
constexpr std::size_t KernelsAfter(int step) {
  switch (step) {
    case 21:  // Unpacking and clustering.
      return 4;
    case 28:  // Hits.
    case 42:  // Vertices.
      return 2;
    case 40:  // Tracks.
      return 6;
    default:
      return 0;
  }
}

/// The program's own CPU work after a step, in microseconds: the median gaps of 30 or more in its trace, less what the
/// launches of KernelsAfter account for.
constexpr int WorkAfter(int step) {
  switch (step) {
    case -19:
    case 34:
    case 40:
      return 35;
    case -38:
      return 65;
    case -23:
      return 100;
    case 37:
      return 140;
    default:
      return 0;
  }
}

/// The position in kBuffers of the buffer that a step allocates or frees.
constexpr std::size_t IndexOf(int step) { return static_cast<std::size_t>(step < 0 ? -step : step) - 1; }

}  // namespace workloads::pixel
