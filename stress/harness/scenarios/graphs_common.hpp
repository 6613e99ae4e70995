// What the two parts of the scenario `graphs` share.
#pragma once

#include <array>
#include <cstddef>

#include "stress/harness/trial/contents.hpp"

namespace stress {

/// One thread's own streams: no other may allocate on a stream that may begin to capture. The first is the origin.
using Branches = std::array<Lane, 3>;

/// They are on the device of `home`, which becomes current, and their checks report to it.
inline Branches CreateBranches(Worker& worker, const Lane& home) {
  worker.SetDevice(home.stream.device);
  Branches branches{home, home, home};
  for (Lane& branch : branches) worker.CreateStream(branch);
  return branches;
}

inline void DestroyBranches(Worker& worker, const Branches& branches, Lane& home) {
  worker.Synchronize(home);  // Its host functions may have yet to free blocks of the branches.
  for (const Lane& branch : branches) Require(cudaStreamDestroy(branch.stream.handle), "destroying a stream");
}

/// Few bins, so that ordinary work asks for just what the graphs have.
inline std::size_t AnyGraphSize(Worker& worker) { return worker.AnySize(8, 9); }

inline void DoOrdinaryWork(Worker& worker, Lane& lane) {
  const auto block = worker.Allocate(worker.AnyMemory(), AnyGraphSize(worker), lane);
  if (!block) return;
  Fill(worker, *block, lane);
  Delay(worker, lane);
  CheckInPlace(worker, *block, lane);
  worker.Free(*block);
}

}  // namespace stress
