// The subjects that the benchmark and the replay offer: variants of ours, peers, and plain uses of the driver.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "stress/subjects/subject.hpp"

namespace subjects {

inline constexpr const char* kHardened = "hardened";
inline constexpr const char* kAttached = "hardened-attached";
inline constexpr const char* kFine = "hardened-fine";
inline constexpr const char* kWaiting = "hardened-waiting";
inline constexpr const char* kHeap = "heap";
inline constexpr const char* kHeapAttached = "heap-attached";
inline constexpr const char* kBaseline = "baseline";
inline constexpr const char* kCub = "cub";
inline constexpr const char* kCubPatched = "cub-patched";
inline constexpr const char* kSingleLock = "single-lock";
inline constexpr const char* kMallocAsync = "malloc-async";
inline constexpr const char* kRmmPool = "rmm-pool";
inline constexpr const char* kRmmArena = "rmm-arena";
inline constexpr const char* kDriver = "driver";
inline constexpr const char* kNone = "none";

/// The settings of the default constructor, in CUB and here.
inline constexpr Config kCubDefaults{8, 3, 7, (std::size_t{6} << 20U) - 1};

/// The name of the same variant of the baseline: baseline-attached for hardened-attached, and baseline-heap for heap.
/// Empty for subjects that are not ours.
std::string TwinOf(const std::string& name);

/// Each of ours is followed by its twin. What is available depends on the runtime that has been started.
std::vector<Subject> Measured();

/// Whether one thread may allocate and free on a stream that it captures in the relaxed mode.
bool CanCapture(const Subject& subject);

/// Whether MakeLimited takes it: plain bins or the plain heap, of this release or of the baseline.
bool CanLimit(const Subject& subject);
/// A device allocator with that max_total_bytes.
std::unique_ptr<Allocator> MakeLimited(const Subject& subject, std::size_t max_total_bytes);

/// Hands the same fixed buffer to everyone.
std::unique_ptr<Allocator> MakeNone(Memory memory);

}  // namespace subjects
