// What owners do with their blocks. Each writes its own stamp and later checks it, so that a second user shows.
// Work is queued on the lane; Worker::Synchronize reads the verdict.
#pragma once

#include "stress/harness/trial/worker.hpp"

namespace stress {

/// Stamps the ends and the seam of a block: device memory in the lane's order, pinned memory from the CPU, at once.
void Fill(Worker& worker, const Block& block, Lane& lane);
/// Checks a filled block in the lane's order. Pinned memory is also checked by the CPU, and goes through a real copy.
void Verify(Worker& worker, const Block& block, Lane& lane);
/// Checks a filled block with kernels alone, wherever it lies.
void CheckInPlace(Worker& worker, const Block& block, Lane& lane);
/// One kernel that stamps the block's head, stays busy for 20 microseconds and checks it, and another for its seam.
void UseAsScratch(Worker& worker, const Block& block, Lane& lane);
/// Copies the stamp from the device into a pinned block and checks it there, all in the lane's order.
void Download(Worker& worker, const Block& block, Lane& lane);
/// Keeps the lane busy for some tens of microseconds, so that what follows is still queued at the free.
void Delay(Worker& worker, Lane& lane);
/// Fill, Delay, Verify.
void Use(Worker& worker, const Block& block, Lane& lane);
/// Delay and Verify on the block's own stream, then the free.
void CheckLateAndFree(Worker& worker, const Block& block);
/// Frees a block that only the lane still uses, with FreeIdle: after a wait for the lane, or from a host function in
/// it. An allocator that lacks FreeIdle gets a plain free.
void FreeWhenIdle(Worker& worker, const Block& block, Lane& lane);
/// Reuses one device block until the frees of an unattached lane may share an event that is not recorded yet, and then
/// frees it under running kernels. Does nothing if the allocator has only CUB's calls.
void ReuseInAStreak(Worker& worker, std::size_t bytes, Lane& lane);
/// Makes later work on `waiter` follow what is now queued on `first`. Both must be on one device.
void Order(Worker& worker, const Lane& first, Lane& waiter);

}  // namespace stress
