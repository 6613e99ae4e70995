// Replays of traces that have very many blocks or streams live at once.
#include <fmt/format.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cerrno>
#include <sstream>

#include "stress/replay/bins.hpp"
#include "stress/replay/comparison.hpp"

namespace replay {
namespace {

/// Allocates all the blocks and then frees them. Only the last row takes time, so the timeline asks for few surveys.
Trace CompileCrowd(std::size_t blocks, std::size_t streams, const Progress& progress = {}) {
  std::string text = "Thread,Time,Action,Pointer,Size,Stream\n";
  for (const char* action : {"allocate", "free"}) {
    for (std::size_t block = 1; block <= blocks; ++block) {
      text += fmt::format("1,00:00:00,{},{:#x},1024,{:#x}\n", action, block, 16 + (block % streams));
    }
  }
  std::istringstream input(text + "1,00:00:01,allocate,0x1,1024,0x10\n");
  return CompileTrace(input, progress);
}

/// CUDA calls, and the steps of the surveys.
std::uint64_t StepsToReplay(std::size_t blocks, std::size_t streams) {
  struct Counter final : harness::Interceptor {
    void After(const harness::Call& /*call*/, cudaError_t /*result*/) override { ++calls; }
    std::uint64_t calls = 0;
  } counter;
  const harness::ScopedInterceptor counting(counter);
  const Trace trace = CompileCrowd(blocks, streams);
  const Playback playback = Play(trace.scripts.at(0), subjects::Hardened(), ParseBins("heap"), {false, 1});
  REQUIRE(playback.busiest.live == 1024 * blocks);
  return counter.calls + playback.survey_steps;
}

TEST_CASE("Ten times the live blocks or streams take at most fifteen times the steps", "[replay][heap]") {
  CHECK(StepsToReplay(30'000, 1) <= 15 * StepsToReplay(3000, 1));
  CHECK(StepsToReplay(4000, 4000) <= 15 * StepsToReplay(400, 400));
}

TEST_CASE("A long replay tells how far it is", "[replay]") {
  std::vector<std::string> told;
  const Progress progress = [&told](const std::string& doing) { told.push_back(doing); };
  const Trace trace = CompileCrowd(2500, 1, progress);
  Compare(trace, {{subjects::kCub}, {ParseBins("2,8,30")}, {}}, progress);
  CHECK(told == std::vector<std::string>{"reading the trace: 4096 rows", "Device 0, cub 2,8,30: 0 of 5001 operations",
                                         "Device 0, cub 2,8,30: 4096 of 5001 operations"});

  Pacer pacer;
  std::vector<int> lines;
  for (int second = 0; second < 100; ++second) {
    if (pacer.IsDue(Pacer::Seconds(second))) lines.push_back(second);
  }
  CHECK(lines == std::vector{1, 2, 4, 8, 16, 32, 62, 92});
}

TEST_CASE("The GPU is not blamed when the host runs out of memory", "[replay]") {
  struct Starved final : subjects::Allocator {
    cudaError_t Allocate(void** /*pointer*/, std::size_t /*bytes*/, cudaStream_t /*stream*/) override {
      errno = ENOMEM;  // As malloc leaves it.
      return cudaErrorMemoryAllocation;
    }
    cudaError_t Free(int /*device*/, void* /*pointer*/) override { return cudaSuccess; }
  };
  Subject starved;
  starved.make = [](Memory, const Config&) { return std::make_unique<Starved>(); };
  const bool keep_threads = GENERATE(false, true);
  CHECK_THROWS_AS(Play(CompileCrowd(1, 1).scripts.at(0), starved, {}, {keep_threads, 0}), std::bad_alloc);
}

}  // namespace
}  // namespace replay
