// What only this project's own allocators offer. Only hardened.cpp sees their code, so a mutant of them costs one
// compilation and one link.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "caching_allocator/observer.hpp"
#include "caching_allocator/options.hpp"
#include "caching_allocator/statistics.hpp"
#include "stress/subjects/subject.hpp"

namespace subjects {

/// For the options that a Config lacks.
std::unique_ptr<Allocator> MakeHardened(Memory memory, const caching_allocator::Options& options);

/// Why the device allocator refuses these settings, or null if it takes them.
const char* FindProblem(const Config& config);

/// Gives what `work` gives, having run it under a ScopedLabel.
std::uint64_t WithLabel(const char* name, const std::function<std::uint64_t()>& work);

bool IsHardened(const Allocator& allocator);
/// Throws std::bad_cast unless IsHardened.
caching_allocator::Statistics StatisticsOf(Allocator& allocator);
/// These three throw likewise.
cudaError_t AddObserver(Allocator& allocator, const std::shared_ptr<caching_allocator::Observer>& observer);
cudaError_t Reserve(Allocator& allocator, std::size_t bytes, cudaStream_t stream);
cudaError_t JoinGraphSet(Allocator& allocator, cudaStream_t stream, std::uint64_t set);
/// What is wrong with its books, or null. Throws likewise. No other call may be running.
const char* Validate(Allocator& allocator);

}  // namespace subjects
