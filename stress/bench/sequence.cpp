#include "stress/bench/sequence.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "stress/bench/bytes.hpp"
#include "stress/bench/results.hpp"
#include "stress/common/random.hpp"
#include "stress/workloads/pixel.hpp"

namespace bench {
namespace {

struct Sizes {
  std::size_t low;
  std::size_t high;

  /// Each doubling is as likely as any other.
  std::size_t Draw(stress::Random& random) const {
    const double span = static_cast<double>(high) / static_cast<double>(low);
    return static_cast<std::size_t>(static_cast<double>(low) * std::pow(span, random.Fraction()));
  }
};

class ScriptWriter {
 public:
  /// Gives the step, which Free takes.
  Script::Step Allocate(std::size_t bytes) {
    if (vacant_.empty()) vacant_.push_back(script_.slots++);
    script_.steps.push_back({Script::Action::kAllocate, vacant_.back(), bytes});
    vacant_.pop_back();
    return script_.steps.back();
  }

  /// As a program that also computes: a kernel after every 8 allocations, and a wait after every 64.
  Script::Step AllocateAndWork(std::size_t bytes) {
    const Script::Step block = Allocate(bytes);
    if (++paced_ % 8 == 0) Launch(1);
    if (paced_ % 64 == 0) Wait();
    return block;
  }

  void Free(const Script::Step& block) {
    script_.steps.push_back({Script::Action::kFree, block.slot, block.bytes});
    vacant_.push_back(block.slot);
  }

  void Launch(std::size_t kernels) { script_.steps.insert(script_.steps.end(), kernels, {Script::Action::kLaunch}); }
  void Wait() { script_.steps.push_back({Script::Action::kWait}); }

  Script Finish() {
    Wait();
    return std::move(script_);
  }

 private:
  Script script_;
  std::vector<std::size_t> vacant_;  // Slots.
  std::size_t paced_ = 0;
};

Script WriteRandom(std::uint64_t seed, std::size_t threads) {
  constexpr std::size_t kLiveBlocks = 200;
  constexpr std::size_t kReplacements = 20'000;
  constexpr Sizes kSizes{kKiB, 64 * kMiB};
  stress::Random random(seed);
  ScriptWriter writer;
  std::vector<Script::Step> live;
  while (live.size() < kLiveBlocks / threads) live.push_back(writer.AllocateAndWork(kSizes.Draw(random)));
  for (std::size_t count = 0; count < kReplacements / threads; ++count) {
    Script::Step& block = live[random.Below(live.size())];
    writer.Free(block);
    block = writer.AllocateAndWork(kSizes.Draw(random));
  }
  return writer.Finish();
}

Script WriteGrowing(std::uint64_t /*seed*/, std::size_t /*threads*/) {
  const auto grown = [](std::size_t bytes) { return bytes + (bytes / 100); };
  ScriptWriter writer;
  Script::Step buffer = writer.AllocateAndWork(kMiB);
  while (grown(buffer.bytes) <= kGiB) writer.Free(std::exchange(buffer, writer.AllocateAndWork(grown(buffer.bytes))));
  return writer.Finish();
}

/// Keeps as many blocks live as fit in 1 GiB, and gives those that are live at its end.
std::vector<Script::Step> WritePhase(ScriptWriter& writer, stress::Random& random, const Sizes& sizes) {
  constexpr std::size_t kFrees = 3000;
  std::vector<Script::Step> live;
  std::size_t room = kGiB;
  std::size_t next = sizes.Draw(random);
  for (std::size_t frees = 0;; ++frees) {
    for (; next <= room; next = sizes.Draw(random)) {
      live.push_back(writer.AllocateAndWork(next));
      room -= next;
    }
    if (frees == kFrees) return live;
    std::swap(live[random.Below(live.size())], live.back());
    writer.Free(live.back());
    room += live.back().bytes;
    live.pop_back();
  }
}

Script WritePhases(std::uint64_t seed, std::size_t /*threads*/) {
  constexpr std::size_t kBlocksPerSurvivor = 100;
  stress::Random random(seed);
  ScriptWriter writer;
  for (const Sizes& sizes : {Sizes{16 * kKiB, 512 * kKiB}, Sizes{kMiB, 8 * kMiB}, Sizes{32 * kMiB, 256 * kMiB}}) {
    std::size_t count = 0;
    for (const Script::Step& block : WritePhase(writer, random, sizes)) {
      if (++count % kBlocksPerSurvivor != 0) writer.Free(block);
    }
  }
  return writer.Finish();
}

Script WritePixel(std::uint64_t seed, std::size_t /*threads*/) {
  namespace pixel = workloads::pixel;
  constexpr int kEvents = 200;
  stress::Random random(seed);
  ScriptWriter writer;
  std::array<Script::Step, pixel::kBuffers.size()> blocks{};
  const auto follow = [&](const auto& steps, const pixel::Event& event) {
    for (const int step : steps) {
      const std::size_t index = pixel::IndexOf(step);
      if (pixel::kBuffers[index].pinned) continue;
      if (step > 0) blocks[index] = writer.Allocate(pixel::kBuffers[index].Bytes(event));
      if (step < 0) writer.Free(blocks[index]);
      writer.Launch(pixel::KernelsAfter(step));
    }
  };
  for (int count = 0; count < kEvents; ++count) {
    const pixel::Event event = pixel::DrawEvent(random);
    follow(pixel::kModules, event);
    writer.Wait();
    follow(pixel::kEventEnd, event);
  }
  return writer.Finish();
}

Script WriteColdStart(std::uint64_t seed, std::size_t /*threads*/) {
  constexpr int kBlocks = 2000;
  stress::Random random(seed);
  ScriptWriter writer;
  for (int count = 0; count < kBlocks; ++count) writer.Allocate(Sizes{256, kMiB}.Draw(random));
  return writer.Finish();
}

}  // namespace

const std::vector<Sequence>& AllSequences() {
  static const std::vector<std::string> device{kDeviceOnly};
  static const std::vector<std::string> either{kDeviceOnly, kPinnedOnly};
  static const std::vector<Sequence> all{
      {"random", "200 live blocks of 1 KiB to 64 MiB; 20,000 times, one is replaced", device, 1, WriteRandom},
      {"random-8", "random, shared among 8 threads", device, 8, WriteRandom},
      {"growing", "one buffer grows by 1% a step, from 1 MiB to 1 GiB", device, 1, WriteGrowing},
      {"phases", "1 GiB of small blocks, then of middling ones, then of large ones", device, 1, WritePhases},
      {"pixel-8", "200 events of pixel on each of 8 threads, with one stream each", device, 8, WritePixel},
      {kColdStart, "the first 2,000 blocks of a new allocator, of 256 B to 1 MiB", either, 1, WriteColdStart}};
  return all;
}

}  // namespace bench
