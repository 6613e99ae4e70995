// The kinds of allocator that a script is run on.
#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>
#include <string>
#include <vector>

#include "stress/subjects/subject.hpp"
#include "tests/proof/effort.hpp"

namespace proof {

using subjects::Memory;

// Scripts give sizes in units. With bins a unit is a byte.
inline constexpr std::size_t kSmall = 512;      // The smallest bin.
inline constexpr std::size_t kLarge = 1024;     // The top bin.
inline constexpr std::size_t kUncached = 1536;  // Above it.

inline constexpr std::size_t kPageBytes = std::size_t{2} << 20U;
/// On the heap, kSmall is then a whole page.
inline constexpr std::size_t kPageUnit = kPageBytes / kSmall;
/// Or it is the largest size that the heap rounds to a class, and kLarge is cut to size. They share pages.
inline constexpr std::size_t kClassUnit = kPageUnit / 4;

/// Where blocks come from: bins, a heap of mapped pages, or a heap on a driver that cannot map.
enum class Source { kBins, kPages, kSegments };

struct Variant {
  Memory memory = Memory::kDevice;
  bool attached = false;
  Source source = Source::kBins;
  std::size_t unit = 1;

  [[nodiscard]] bool IsHeap() const { return source != Source::kBins; }
  [[nodiscard]] std::string Name() const {
    std::string name = std::string(memory == Memory::kPinned ? "pinned" : "device") + (attached ? ", attached" : "");
    if (!IsHeap()) return name;
    return name + (source == Source::kPages ? ", pages" : ", segments") + ", unit " + std::to_string(unit);
  }
};

inline constexpr std::array<Variant, 4> kVariants = {
    {{Memory::kDevice, false}, {Memory::kDevice, true}, {Memory::kPinned, false}, {Memory::kPinned, true}}};

/// Which variants a case is written for.
enum class Suits {
  kAny,
  kHeapOfPageUnits,
  kUnattached,     // It is about streams that cannot be attached: those that capture, and per-thread ones.
  kSharing,        // It is about shared fences, which need unattached streams and small blocks.
  kSharingOnHeap,  // The same on per-thread streams, which share only on the heap.
};

inline bool IsForHeapOnly(Suits suits) { return suits == Suits::kHeapOfPageUnits || suits == Suits::kSharingOnHeap; }

template <typename Case>
std::vector<Case> Suiting(Suits suits, std::vector<Case> cases) {
  for (Case& one : cases) one.suits = suits;
  return cases;
}

template <typename Case>
std::vector<Case> Joined(std::initializer_list<std::vector<Case>> groups) {
  std::vector<Case> all;
  for (const std::vector<Case>& group : groups) all.insert(all.end(), group.begin(), group.end());
  return all;
}

inline std::vector<Variant> BinVariants(Suits suits = Suits::kAny) {
  if (IsForHeapOnly(suits)) return {};
  if (suits != Suits::kAny) return {{Memory::kDevice}, {Memory::kPinned}};
  return {kVariants.begin(), kVariants.end()};
}

inline std::vector<Variant> HeapVariants(Suits suits = Suits::kAny) {
  if (suits == Suits::kSharingOnHeap) suits = Suits::kSharing;
  const std::vector<Variant> plains = BinVariants(suits == Suits::kHeapOfPageUnits ? Suits::kAny : suits);
  std::vector<Variant> variants;
  for (const std::size_t unit : {kPageUnit, kClassUnit}) {
    if (suits == Suits::kSharing && unit == kPageUnit) continue;
    for (const Source source : {Source::kPages, Source::kSegments}) {
      for (const Variant& plain : plains) variants.push_back({plain.memory, plain.attached, source, unit});
    }
    if (suits == Suits::kHeapOfPageUnits) break;
  }
  return variants;
}

/// Each `turn` gives the next.
inline Variant OneHeapVariant(Suits suits, std::size_t turn) {
  const std::vector<Variant> all = HeapVariants(suits);
  return all[turn % all.size()];
}

/// The heap has too many variants to try every fault and schedule on each, so below effort 2 a case gets a few, which
/// change with the `turn`. At effort 0 only the heap's own cases get one.
inline std::vector<Variant> SampleOfHeapVariants(Suits suits, std::size_t turn) {
  constexpr std::size_t kStride = 5;  // So that one sample mixes kinds of memory, attachment and sources.
  if (Effort() >= 2) return HeapVariants(suits);
  const std::size_t few = suits == Suits::kUnattached || suits == Suits::kSharing ? 1 : 3;
  const std::size_t count = Effort() == 1 ? few : IsForHeapOnly(suits);
  std::vector<Variant> sample;
  while (sample.size() < count) sample.push_back(OneHeapVariant(suits, turn + sample.size() * kStride));
  return sample;
}

}  // namespace proof
