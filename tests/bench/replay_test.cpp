#include <fmt/format.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>
#include <sstream>
#include <thread>
#include <tuple>

#include "caching_allocator/caching_allocator.hpp"
#include "stress/common/files.hpp"
#include "stress/common/text.hpp"
#include "stress/replay/bins.hpp"
#include "stress/replay/comparison.hpp"
#include "stress/replay/labels.hpp"
#include "stress/runtime/mapping.hpp"
#include "stress/runtime/runtime.hpp"
#include "stress/subjects/measured.hpp"

namespace replay {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr std::size_t kMiB = std::size_t{1} << 20U;

/// Builds a trace, with a second to each row.
class TraceText {
 public:
  TraceText& Add(const char* action, int pointer, std::size_t bytes, int thread = 1, int stream = 0x10) {
    text_ += fmt::format("{},00:{:02}:{:02},{},{:#x},{},{:#x}\n", thread, rows_ / 60, rows_ % 60, action, pointer,
                         bytes, stream);
    ++rows_;
    return *this;
  }
  TraceText& Pair(std::size_t bytes, int thread = 1, int stream = 0x10) {
    return Add("allocate", 1, bytes, thread, stream).Add("free", 1, bytes, thread, stream);
  }
  [[nodiscard]] Trace Compile() const {
    std::istringstream input(text_);
    return CompileTrace(input);
  }

 private:
  std::string text_ = "Thread,Time,Action,Pointer,Size,Stream\n";
  int rows_ = 0;
};

Playback PlayOne(const Trace& trace, const std::string& subject, const std::string& bins, bool keep_threads = false) {
  return Compare(trace, {{subject}, {ParseBins(bins)}, keep_threads}).sections.at(0).playbacks.at(0);
}

/// The simulated GPU is this small for a scope.
struct SmallGpu {
  explicit SmallGpu(std::size_t bytes) { harness::LimitMemory(bytes, SIZE_MAX); }
  ~SmallGpu() { harness::LimitMemory(SIZE_MAX, SIZE_MAX); }
};

TEST_CASE("A playback counts peaks, waste and hits", "[replay]") {
  TraceText text;
  text.Add("allocate", 1, 768).Add("allocate", 2, 3072).Add("free", 1, 768).Add("free", 2, 3072).Pair(768).Pair(384);
  const Playback playback =
      PlayOne(text.Compile(), GENERATE(subjects::kHardened, subjects::kCub), "2,8,30", GENERATE(false, true));
  CHECK(playback.peak.requested == 768 + 3072);
  CHECK(playback.peak.live == 1024 + 4096);
  CHECK(playback.peak.reserved == 1024 + 4096 + 512);
  CHECK(playback.total.Waste() == 0.25);
  CHECK(playback.total.HitRate() == 0.25);
  CHECK(playback.classes.at(1024).HitRate() == 0.5);
  CHECK(playback.releases == 0);

  REQUIRE(playback.timeline.size() == Playback::kMoments);
  const Levels& after_first_free = playback.timeline[Playback::kMoments * 5 / 14];
  CHECK(after_first_free.requested == 3072);
  CHECK(after_first_free.live == 4096);
  CHECK(after_first_free.cached == 1024);
  CHECK(harness::OutstandingResources().device_blocks == 0);
}

TEST_CASE("Blocks above the top bin or the cap count as releases", "[replay]") {
  TraceText text;
  const Playback playback =
      PlayOne(text.Pair(5000).Pair(2000).Pair(300).Compile(), subjects::kHardened, "2,8,12,cap=1K");
  CHECK(playback.releases == 2);
  CHECK(playback.peak.reserved == 5000);
  CHECK(playback.classes.at(Playback::kExactClass).allocations == 1);
}

TEST_CASE("Threads and streams are kept", "[replay]") {
  class Spy final : public subjects::Allocator {
   public:
    explicit Spy(std::vector<std::pair<std::thread::id, cudaStream_t>>& calls) : calls_(calls) {}
    cudaError_t Allocate(void** /*pointer*/, std::size_t /*bytes*/, cudaStream_t stream) override {
      return FreeAsync(nullptr, stream);
    }
    cudaError_t Free(int /*device*/, void* pointer) override { return FreeAsync(pointer, nullptr); }
    cudaError_t FreeAsync(void* /*pointer*/, cudaStream_t stream) override {
      calls_.emplace_back(std::this_thread::get_id(), stream);
      return cudaSuccess;
    }

   private:
    std::vector<std::pair<std::thread::id, cudaStream_t>>& calls_;
  };
  std::vector<std::pair<std::thread::id, cudaStream_t>> calls;
  Subject spy;
  spy.make = [&](Memory, const Config&) { return std::make_unique<Spy>(calls); };

  // Both threads name their per-thread stream; then the first frees the second's block in its own stream's order.
  TraceText text;
  text.Add("allocate", 1, 8, 51, 2).Add("allocate", 2, 8, 52, 2).Add("free", 2, 8, 51, 2);
  const bool keep_threads = GENERATE(false, true);
  Play(text.Compile().scripts.at(0), spy, Config{}, {keep_threads, 0});
  REQUIRE(calls.size() == 3);
  CHECK((calls[0].first != calls[1].first) == keep_threads);
  CHECK(calls[0].second != calls[1].second);
  CHECK(calls[2] == calls[0]);
}

TEST_CASE("Slots follow the live blocks, not the rows", "[replay]") {
  TraceText text;
  for (int pointer = 1; pointer < 500; ++pointer) text.Add("allocate", pointer + 1, 8).Add("free", pointer, 8);
  const Trace trace = text.Compile();
  CHECK(trace.scripts.at(0).slots == 2);
  CHECK_THAT(trace.notes.at(0), ContainsSubstring("line 3: a free of a block that is not live"));
}

TEST_CASE("An address that is allocated twice is refused", "[replay]") {
  CHECK_THROWS_WITH(TraceText().Add("allocate", 1, 8).Add("allocate", 1, 8).Compile(),
                    ContainsSubstring("line 3: 0x1 is allocated again, but has been live since line 2"));
}

TEST_CASE("The recommendation depends on the trace", "[replay]") {
  TraceText text;
  SECTION("one awkward size wants fine classes") {
    const Trace trace = text.Pair(70'000).Pair(70'000).Compile();
    CHECK_THAT(Compare(trace, {}).code, ContainsSubstring("fine_classes = true"));
  }
  SECTION("many sizes that can share a block do not") {
    for (std::size_t bytes = 70'000; bytes < 130'000; bytes += 5000) text.Pair(bytes);
    const Trace trace = text.Compile();
    CHECK_THAT(Compare(trace, {}).code, ContainsSubstring("max_bin = 30;\ndevice_options.max_cached_bytes"));
  }
  SECTION("the top bin reaches the largest request") {
    const Trace trace = text.Pair(std::size_t{3} << 30U).Pair(std::size_t{1} << 30U).Compile();
    std::vector<Config> bins = DefaultBins(trace.scripts.at(0).largest_request);
    bins.erase(bins.begin());  // The heap, which would win.
    CHECK_THAT(Compare(trace, {{}, bins, {}}).code,
               ContainsSubstring("max_bin = 32") && ContainsSubstring("{8} << 30"));
  }
  SECTION("bins that release blocks lose, though they hold less") {
    const Trace trace = text.Pair(5000).Pair(9000).Compile();
    CHECK_THAT(Compare(trace, {{}, {ParseBins("2,8,9"), ParseBins("2,8,14")}, {}}).code,
               ContainsSubstring("max_bin = 14"));
  }
  SECTION("bins that run out of memory are passed over") {
    const SmallGpu gpu(100'000);
    // One such block alone would be served at its exact size.
    const Trace trace = text.Add("allocate", 2, 40'000).Pair(40'000).Add("free", 2, 40'000).Compile();
    const Comparison comparison = Compare(trace, {});
    CHECK(comparison.sections.at(0).playbacks.at(1).failure == "out of memory");
    CHECK(DescribeShortage(comparison).empty());
    CHECK_THAT(comparison.code, ContainsSubstring("fine_classes = true"));
  }
}

TEST_CASE("A playback of the heap shows what is inside it", "[replay][heap]") {
  // The middle block's place is too small for the last request, so it stays behind as a hole.
  TraceText text;
  text.Add("allocate", 1, 64 * kMiB).Add("allocate", 2, 64 * kMiB).Add("allocate", 3, 64 * kMiB);
  text.Add("free", 2, 64 * kMiB).Add("allocate", 4, 40 * kMiB).Add("free", 1, 64 * kMiB);
  const Trace trace = text.Compile();
  const Comparison comparison = Compare(trace, {{}, {ParseBins("heap")}, GENERATE(false, true)});
  const Playback& playback = comparison.sections.at(0).playbacks.at(0);
  CHECK(playback.busiest.live == 192 * kMiB);
  CHECK(playback.last.live == 104 * kMiB);
  CHECK(playback.total.block_bytes == 232 * kMiB);
  CHECK(playback.classes.at(64 * kMiB).allocations == 4);
  CHECK(playback.total.misses == 3);
  const Levels& last = playback.last;
  CHECK(last.mapped == last.reserved);
  CHECK(last.reserved == last.live + last.cached + last.heap_free);
  CHECK(last.largest_free_range >= 24 * kMiB);
  CHECK(last.largest_free_range <= last.heap_free);
  CHECK(playback.timeline.back().heap_free >= last.heap_free);
  CHECK(harness::OutstandingResources().device_bytes == 0);

  const std::string page = DrawPage("", trace, comparison);
  for (const auto& [name, level] : {std::pair{"mapped", &Levels::mapped},
                                    {"free in heap", &Levels::heap_free},
                                    {"largest free range", &Levels::largest_free_range}}) {
    const std::string bytes = stress::FormatBytes(last.*level);
    CHECK_THAT(FormatComparison(trace, comparison), ContainsSubstring(name) && ContainsSubstring(bytes));
    CHECK_THAT(page,
               ContainsSubstring(fmt::format("<th>{}</th>", name)) && ContainsSubstring("<td>" + bytes + "</td>") &&
                   ContainsSubstring(fmt::format("{}, peak {}", name, stress::FormatBytes(playback.peak.*level))));
  }
}

TEST_CASE("A buffer that grows wants the heap, not exact blocks", "[replay][heap]") {
  // Beside these, which powers of two and fine classes round up, exact blocks are the best of the bins.
  TraceText text;
  for (int pointer = 2; pointer < 12; ++pointer) text.Add("allocate", pointer, 1025 * kMiB);
  for (std::size_t bytes = 64 * kMiB; bytes <= 256 * kMiB; bytes += 32 * kMiB) text.Pair(bytes);
  const Trace trace = text.Compile();
  std::vector<Config> bins = DefaultBins(trace.scripts.at(0).largest_request);
  bins.erase(bins.begin());
  REQUIRE_THAT(FormatComparison(trace, Compare(trace, {{}, bins, {}})),
               ContainsSubstring("device_options.exact_above") && ContainsSubstring("If they may grow, use the heap"));
  CHECK(Compare(trace, {}).code ==
        "caching_allocator::Options device_options = caching_allocator::HeapOptions();\n"
        "caching_allocator::CachingDeviceAllocator device_allocator(device_options);\n");
}

TEST_CASE("The recommended entries override a program's own options, for their kind of memory", "[replay]") {
  namespace detail = caching_allocator::detail;
  const Config config = ParseBins(GENERATE("2,8,30,cap=1T", "4,3,12,fine,exact=1000,cap=3M"));
  caching_allocator::Options own = caching_allocator::HeapOptions();
  own.fine_classes = own.evict_oldest = true;
  own.exact_above = 77;
  own.max_cached_fraction = 0.5;
  setenv("CACHING_ALLOCATOR_OPTIONS", FormatAsEntries(config, Memory::kPinned).c_str(), 1);
  const auto pinned = detail::WithEnvironment(own, detail::MemoryKind::Pinned(), detail::FindProblem);
  const auto device = detail::WithEnvironment(own, detail::MemoryKind::Device(), detail::FindProblem);
  unsetenv("CACHING_ALLOCATOR_OPTIONS");

  const auto settings = [](const auto& of) {
    return std::tuple(of.heap, of.bin_growth, of.min_bin, of.max_bin, of.fine_classes, of.exact_above,
                      of.max_cached_bytes);
  };
  CHECK(settings(pinned) == settings(config));
  CHECK((pinned.max_cached_fraction == 1 && !pinned.evict_oldest));
  CHECK(settings(device) == settings(own));
}

TEST_CASE("Each kind of memory gets its own comparison and recommendation", "[replay]") {
  std::istringstream input(
      "Thread,Time,Action,Pointer,Size,Stream,Device,Memory\n"
      "1,00:00:00,allocate,0x100,3000,0x1,0,managed\n"
      "1,00:00:01,allocate,0x200,1000,0x1,1,Managed\n"
      "1,00:00:02,allocate,0x300,500,0x1,0,pinned\n"
      "1,00:00:03,allocate,0x400,200,0x1,0,device\n"
      "1,00:00:04,free,0x100,3000,0x1,0,managed\n"
      "1,00:00:05,allocate,0x100,3000,0x1,0,managed\n");
  const Trace trace = CompileTrace(input);
  REQUIRE(trace.scripts.size() == 3);
  const Script& script = trace.scripts[2];
  CHECK(script.Title() == "Managed memory");
  CHECK(script.stream_ends.size() == 2);  // Each device has its own legacy stream.

  const Comparison comparison = Compare(trace, {{}, {ParseBins("2,8,30")}, {}});
  REQUIRE(comparison.sections.at(2).playbacks.size() == 2);
  for (const Playback& playback : comparison.sections[2].playbacks) {
    CHECK(playback.peak.reserved == 4096 + 1024);
    CHECK(playback.total.misses == 2);
  }
  CHECK_THAT(comparison.code, ContainsSubstring("CachingManagedAllocator managed_allocator(managed_options);"));
  for (const char* entry : {"device.min_bin=8", "pinned.min_bin=8", "managed.min_bin=8"}) {
    CHECK_THAT(comparison.entries, ContainsSubstring(entry));
  }
}

TEST_CASE("An allocator that has managed memory gives that kind", "[replay]") {
  for (const Subject& subject : subjects::Measured()) {
    if (!subject.Has(Memory::kManaged) || !subject.unavailable.empty()) continue;
    INFO(subject.name);
    const auto allocator = subject.make(Memory::kManaged, {});
    subjects::Block block{nullptr, 256};
    REQUIRE(allocator->Allocate(&block.pointer, block.bytes, nullptr) == cudaSuccess);
    cudaPointerAttributes attributes{};
    REQUIRE(cudaPointerGetAttributes(&attributes, block.pointer) == cudaSuccess);
    CHECK(attributes.type == cudaMemoryTypeManaged);
    CHECK(allocator->FreeBlock(block) == cudaSuccess);
  }
}

TEST_CASE("Releases do not count against a heap that has no cap", "[replay][heap]") {
  // Live blocks part the holes, so their pages must be given back and others taken for the last request.
  TraceText text;
  for (int pointer = 2; pointer < 34; ++pointer) text.Add("allocate", pointer, 64 * kMiB);
  for (int pointer = 2; pointer < 34; pointer += 2) text.Add("free", pointer, 64 * kMiB);
  const Trace trace = text.Pair(1024 * kMiB).Compile();
  const Section section = Compare(trace, {}).sections.at(0);
  CHECK(section.playbacks.at(0).releases > 0);
  CHECK(section.playbacks.at(3).releases == 0);
  CHECK(section.recommended == 0);
}

TEST_CASE("A heap of plain segments is measured too", "[replay][heap]") {
  const Trace trace = TraceText().Pair(64 * kMiB).Pair(40 * kMiB).Compile();
  harness::LimitMapping(harness::MappingSupport::kNone);
  const Playback playback = PlayOne(trace, subjects::kHardened, "heap");
  harness::LimitMapping(harness::MappingSupport::kFull);
  CHECK(playback.peak.mapped == 0);
  CHECK(playback.busiest.reserved >= 64 * kMiB);
  CHECK(playback.total.HitRate() == 0.5);
}

TEST_CASE("Releases count against a heap that has a cap", "[replay][heap]") {
  const Trace trace = TraceText().Pair(40 * kMiB).Pair(40 * kMiB).Compile();
  const Section section = Compare(trace, {{}, {ParseBins("heap,cap=0"), ParseBins("2,8,30")}, {}}).sections.at(0);
  CHECK(section.playbacks.at(0).releases > 0);
  CHECK(section.playbacks.at(0).peak.reserved < section.playbacks.at(1).peak.reserved);
  CHECK(section.recommended == 1);
}

TEST_CASE("No cap is recommended above the GPU's size", "[replay]") {
  const SmallGpu gpu(100 * kMiB);
  const Trace trace = TraceText().Pair(64 * kMiB).Compile();
  CHECK_THAT(Compare(trace, {{}, {ParseBins(GENERATE("2,8,30", "2,8,30,cap=1G", "heap,cap=1G"))}, {}}).code,
             ContainsSubstring("max_cached_bytes = std::size_t{100} << 20;"));
}

TEST_CASE("When nothing fits, the cause is named", "[replay]") {
  const SmallGpu gpu(100 * kMiB);
  const Trace trace = TraceText().Add("allocate", 2, 40 * kMiB).Add("allocate", 3, 40 * kMiB).Pair(10 * kMiB).Compile();
  const std::vector<Config> coarse{ParseBins("2,8,30")};
  CHECK_THAT(DescribeShortage(Compare(trace, {{subjects::kCub}, coarse, {}})),
             ContainsSubstring("requests 90 MiB at its peak, and no setting fits that"));

  const Trace larger = TraceText().Pair(101 * kMiB).Compile();
  const Comparison comparison = Compare(larger, {});
  CHECK(comparison.code.empty());
  CHECK_THAT(FormatComparison(larger, comparison), ContainsSubstring("Nothing is recommended for device memory"));
  CHECK_THAT(DescribeShortage(comparison),
             ContainsSubstring("requests 101 MiB at its peak, and the GPU has only 100 MiB"));
}

TEST_CASE("Sizes are read in powers of 1024, or refused", "[replay]") {
  for (const char* text : {"1572864", "1536K", "1536 kB", "1.5M", "1.50 MiB", "1572864B"}) {
    CHECK(ParseBins(std::string("heap,cap=") + text).max_cached_bytes == 3 * kMiB / 2);
  }
  for (const char* text : {"", "G", "-1G", "1.5", "1e3", "8X", "8 G B", "16777216T", "nan"}) {
    CHECK_THROWS_WITH(ParseBins(std::string("heap,cap=") + text), ContainsSubstring("cap must be a size"));
  }
  CHECK_THROWS_WITH(ParseBins("heap,cap=1,5G"), ContainsSubstring("'5G' is not cap=BYTES"));
  CHECK_THROWS_WITH(ParseBins("2,8,1K"), ContainsSubstring("MAX_BIN must be a whole number"));
  CHECK(FormatBins(ParseBins("2,8,30,exact=1.125M,cap=none")) == "2,8,30,exact=1152K");
  CHECK(FormatBins(ParseBins("heap,cap=2048M")) == "heap,cap=2G");
  CHECK_THROWS_WITH(ParseBins("heap,fine"), ContainsSubstring("the heap's only setting"));
  CHECK_THROWS_WITH(ParseBins("2,8,30,heap"), ContainsSubstring("or be heap"));
}

TEST_CASE("The page shows the requested bytes of each label over time", "[replay]") {
  std::istringstream input(stress::ReadFile(BENCH_SAMPLES "trace-v2.csv"));
  const Trace trace = CompileTrace(input);
  const std::vector<LabelHistory> labels = FollowLabels(trace, trace.scripts.at(0), 2);
  REQUIRE(labels.size() == 3);
  const LabelHistory& top = labels[0];
  CHECK((top.name == "tracking/fit" && top.peak == 3'000'000 && top.last == 1'000'000 && top.allocations == 2));
  REQUIRE(top.timeline.size() == Script::kMoments);
  CHECK((top.timeline[10] == 0 && top.timeline[100] == 2'000'000 && top.timeline[180] == 3'000'000));
  CHECK(top.timeline.back() == 1'000'000);
  CHECK((labels[2].name == "(3 more labels)" && labels[2].peak == 901'024 && labels[2].last == 601'024));
  CHECK(FollowLabels(trace, trace.scripts.at(1), 2).empty());

  const std::string page = DrawPage("", trace, Compare(trace, {}));
  CHECK_THAT(page, ContainsSubstring("<td>tracking/fit</td><td>3 MB</td><td>1 MB</td><td>2</td>"));
  CHECK_THAT(page, ContainsSubstring("<td>(no label)</td>") && ContainsSubstring("&#60;script&#62;μ()"));
  CHECK_THAT(page, !ContainsSubstring("<script"));
}

TEST_CASE("A trace may have more labels than the replay tells apart", "[replay]") {
  std::string text = "Thread,Time,Action,Pointer,Size,Stream,Label\n";
  for (int block = 1; block <= 70'000; ++block) text += fmt::format("1,00:00:00,allocate,{0:#x},1,0,{0}\n", block);
  std::istringstream input(text);
  const Trace trace = CompileTrace(input);
  const std::vector<LabelHistory> labels = FollowLabels(trace, trace.scripts.at(0), 1);
  REQUIRE(labels.size() == 2);
  CHECK((labels[0].name == "(too many labels)" && labels[0].peak == 70'000 - 65'534 && labels[1].peak == 65'534));
}

TEST_CASE("Text from a trace stays text in the page", "[replay]") {
  std::istringstream input(stress::ReadFile(BENCH_SAMPLES "rmm.csv") + "<script>one()</script>\n");
  const Trace trace = CompileTrace(input);
  const std::string page = DrawPage("<img src=two>.csv", trace, Compare(trace, {}));
  CHECK_THAT(page, ContainsSubstring("&#60;script&#62;one()") && ContainsSubstring("&#60;img src=two"));
  CHECK_THAT(page, !ContainsSubstring("<script") && !ContainsSubstring("<img"));
}

}  // namespace
}  // namespace replay
