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
inline constexpr const char* kCub = "cub";
inline constexpr const char* kCubPatched = "cub-patched";
inline constexpr const char* kSingleLock = "single-lock";
inline constexpr const char* kMallocAsync = "malloc-async";
inline constexpr const char* kRmmPool = "rmm-pool";
inline constexpr const char* kRmmArena = "rmm-arena";
inline constexpr const char* kDriver = "driver";
inline constexpr const char* kNone = "none";

/// The name of the same variant of the baseline, such as baseline-attached for hardened-attached. Empty for others.
std::string TwinOf(const std::string& name);

/// Each variant of hardened is followed by its twin. What is available depends on the runtime that has been started.
std::vector<Subject> Measured();

/// Hands the same fixed buffer to everyone.
std::unique_ptr<Allocator> MakeNone(Memory memory);

}  // namespace subjects
