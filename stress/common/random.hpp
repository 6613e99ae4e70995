#pragma once

#include <cstddef>
#include <cstdint>

namespace stress {

/// SplitMix64. Unlike the standard distributions, it draws the same values from a seed with every library.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t Next() {
    std::uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
  }

  std::size_t Below(std::size_t bound) { return Next() % bound; }
  bool OneIn(std::size_t odds) { return Below(odds) == 0; }
  /// At least 0, and below 1.
  double Fraction() { return static_cast<double>(Next() >> 11) * 0x1p-53; }
  bool Chance(double probability) { return Fraction() < probability; }

  /// Picks a power of two from 2^low to 2^high, then a value that rounds up to it.
  std::size_t UpToPowerOfTwo(std::size_t low, std::size_t high) {
    const std::size_t power = std::size_t{1} << (low + Below(high - low + 1));
    return power - Below(power / 2);
  }

 private:
  std::uint64_t state_;
};

}  // namespace stress
