// Who holds the memory: labels, call stacks, the list of live blocks, reports, and the causes of running out.
#include <catch2/matchers/catch_matchers_string.hpp>

#include "caching_allocator/detail/debug/labels.hpp"
#include "caching_allocator/errors.hpp"
#include "stress/runtime/contexts.hpp"
#include "tests/allocator/churn.hpp"
#include "tests/allocator/heap_fixtures.hpp"
#include "tests/support/fork.hpp"

namespace allocator_test {
namespace {

using caching_allocator::LiveBlock;
using caching_allocator::ScopedLabel;
using caching_allocator::Shortage;
using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;

void* AllocateAs(std::string_view name, const Cache& cache, std::size_t bytes, cudaStream_t stream = nullptr) {
  const ScopedLabel label(name);
  return cache.Allocate(bytes, stream);
}

LiveBlock LiveBlockAt(const Cache& cache, const void* pointer) {
  for (const LiveBlock& block : cache->LiveBlocks()) {
    if (block.pointer == pointer) return block;
  }
  FAIL("the block is not listed");
  return {};
}

// The label that an allocation gets here and now.
std::string LabelInForce(const Cache& cache) {
  void* block = cache.Allocate(256, nullptr);
  const std::string label = LiveBlockAt(cache, block).label;
  cache.Free(block);
  return label;
}

// A label's row in the report, as "LIVE, BLOCKS, PEAK".
std::string RowOf(const Cache& cache, const std::string& label) {
  const std::string report = cache->Report();
  const std::size_t end = report.find("  " + label + '\n');
  if (end == std::string::npos) return "no such row in " + report;
  const std::size_t start = report.rfind('\n', end) + 1;
  const auto cell = [&](std::size_t offset, std::size_t width) {
    const std::string text = report.substr(start + offset, width);
    return text.substr(text.find_first_not_of(' '));
  };
  return cell(0, 14) + ", " + cell(14, 10) + ", " + cell(24, 14);
}

struct LastFailure : caching_allocator::Observer {
  void OnFailure(const caching_allocator::FailureEvent& request) override { event = request; }
  caching_allocator::FailureEvent event;
};

// Requires that the request fails for this cause. Gives the text of the error that an adapter would throw.
std::string RefusalText(const Cache& cache, std::size_t bytes, Shortage cause) {
  const auto failure = std::make_shared<LastFailure>();
  REQUIRE_CUDA(cache->AddObserver(failure));
  void* block = nullptr;
  REQUIRE(cache.TryAllocate(&block, bytes, nullptr) == cudaErrorMemoryAllocation);
  CHECK(failure->event.cause == cause);
  try {
    caching_allocator::detail::ThrowAsCmsDoes(cudaErrorMemoryAllocation, *cache, bytes);
  } catch (const caching_allocator::CudaError& error) {
    return error.what();
  }
  return "nothing was thrown";
}

}  // namespace

TEST_CASE("Labels nest, and belong to their thread", "[reports]") {
  const Cache cache(EACH_KIND);
  CHECK(LabelInForce(cache).empty());
  {
    const ScopedLabel outer("tracking");
    {
      const ScopedLabel inner(std::string("fit"));
      const ScopedLabel nameless("");
      CHECK(LabelInForce(cache) == "tracking/fit");
    }
    CHECK(LabelInForce(cache) == "tracking");
    void* block = nullptr;
    std::thread([&] { static_cast<void>(cache.TryAllocate(&block, 256, nullptr)); }).join();
    CHECK(std::string(LiveBlockAt(cache, block).label).empty());
    cache.Free(block);
  }
  CHECK(LabelInForce(cache).empty());
}

TEST_CASE("A label is shown as harmless text of a limited length", "[reports]") {
  const Cache cache(Kind::kDevice);
  std::string accents;
  for (int count = 0; count < 200; ++count) accents += "é";
  const auto [name, shown] = GENERATE_COPY(table<std::string, std::string>({
      {"\x1b[2Ja\nb", "\\x1b[2Ja\\x0ab"},
      {std::string("a\0b\xff", 4), "a\\x00b\\xff"},
      {"%s%n <b>μ", "%s%n <b>μ"},
      {std::string(255, 'x'), std::string(255, 'x')},
      {std::string(kMiB, 'x'), std::string(252, 'x') + "..."},
      {"x" + accents, "x" + accents.substr(0, 250) + "..."},
  }));
  const ScopedLabel label(name);
  CHECK(LabelInForce(cache) == shown);
  CHECK(RowOf(cache, shown) == "0 B, 0, 256 B");
}

TEST_CASE("A process keeps a limited number of labels", "[reports]") {
  test::SkipUnlessSimulated();
  const auto shown = [](const std::string& name) -> std::string {
    const ScopedLabel label(name);
    return caching_allocator::detail::PathOf(caching_allocator::detail::CurrentLabel());
  };
  const auto fill_table = [&] {
    for (int number = 0; number < 70'000; ++number) shown(std::to_string(number));
    return shown("7") == "7" && shown("69999") == "(too many labels)";
  };
  CHECK(test::HoldsInForkedChild(fill_table));
}

TEST_CASE("The live blocks are listed with what is known of them", "[reports]") {
  const Kind kind = EACH_KIND;
  const Cache cache(kind, GENERATE(UncappedOptions(), HeapOptions()));
  const Stream stream;
  cache.Cycle(100'000, stream);
  CHECK(cache->LiveBlocks().empty());
  void* pointer = AllocateAs("hits", cache, 1000, stream);
  REQUIRE(cache->LiveBlocks().size() == 1);
  const LiveBlock block = LiveBlockAt(cache, pointer);
  CHECK((block.requested_bytes == 1000 && block.bytes == 1024 && block.stream == stream));
  CHECK(block.device == (kind == Kind::kDevice ? 0 : caching_allocator::Statistics::kPinned));
  CHECK(block.label == std::string("hits"));
  CHECK((block.age_seconds.value_or(-1) >= 0 && block.age_seconds.value_or(-1) < 600));
  CHECK(block.call_stack.empty());
  cache.Free(pointer);
}

TEST_CASE("Each way of freeing takes a block off its own label, on any thread", "[reports]") {
  const Cache cache(EACH_KIND);
  const Stream stream;
  const int way = GENERATE(0, 1, 2);
  for (int round = 0; round < 3; ++round) {
    void* block = AllocateAs("maker", cache, 1024, stream);
    cudaError_t error = cudaErrorUnknown;
    std::thread([&] {
      const ScopedLabel label("taker");
      error = way == 0 ? cache.TryFree(block) : (way == 1 ? cache->FreeIdle(block) : cache->FreeAsync(block, stream));
    }).join();
    REQUIRE_CUDA(error);
  }
  CHECK(RowOf(cache, "maker") == "0 B, 0, 1 KiB");
  CHECK_THAT(cache->Report(), !ContainsSubstring("taker"));
  CHECK(LabelInForce(cache).empty());
}

TEST_CASE("A report gives the totals, the limits, and each label's bytes and peak", "[reports]") {
  Options options = UncappedOptions();
  options.max_total_bytes = 64 * kMiB;
  const Cache cache(Kind::kDevice, options);
  CHECK(cache->Report() == "no device memory has been allocated\n");
  REQUIRE_CUDA(cache->SetMaxCachedBytes(16 * kMiB));
  FreeAll(cache, {AllocateAs("small", cache, kMiB), AllocateAs("small", cache, kMiB)});
  const std::vector<void*> live{AllocateAs("small", cache, 512), AllocateAs("large", cache, 3 * kMiB),
                                cache.Allocate(256, nullptr)};
  const std::string report = cache->Report();
  CHECK_THAT(report, StartsWith("device 0 has 4.001 MiB live in 3 blocks (3.001 MiB requested), 2 MiB cached, "));
  CHECK_THAT(report, ContainsSubstring("hard limit 64 MiB, cap on cached bytes 16 MiB, the driver has "));
  CHECK(report.find("  large\n") < report.find("  small\n"));
  CHECK(RowOf(cache, "large") == "4 MiB, 1, 4 MiB");
  CHECK(RowOf(cache, "small") == "512 B, 1, 2 MiB");
  CHECK(RowOf(cache, "(no label)") == "256 B, 1, -");
  cache->ResetPeaks();
  CHECK(RowOf(cache, "small") == "512 B, 1, 512 B");
  FreeAll(cache, live);
}

TEST_CASE("A label's peak is of all threads together", "[reports]") {
  const Cache cache(Kind::kPinned);
  const Stream stream;
  const auto on_new_thread = [&] {
    void* block = nullptr;
    std::thread([&] {
      const ScopedLabel label("shared");
      static_cast<void>(cache.TryAllocate(&block, 1024, stream));
    }).join();
    return block;
  };
  for (int turn = 0; turn < 4; ++turn) cache.Free(on_new_thread());
  CHECK(RowOf(cache, "shared") == "0 B, 0, 1 KiB");
  FreeAll(cache, {on_new_thread(), on_new_thread(), on_new_thread()});
  CHECK(RowOf(cache, "shared") == "0 B, 0, 3 KiB");
}

TEST_CASE("A report names the largest of many labels, and counts the rest", "[reports]") {
  Options options = UncappedOptions();
  options.exact_above = 0;
  const Cache cache(Kind::kDevice, options);
  std::vector<void*> blocks;
  for (std::size_t index = 0; index < 300; ++index) {
    const std::size_t size = 1 + (index * 7 % 300);
    blocks.push_back(AllocateAs("module" + std::to_string(size), cache, size * kKiB));
  }
  const std::string report = cache->Report();
  for (int size = 281; size < 300; ++size) {
    CHECK(report.find("  module" + std::to_string(size + 1)) < report.find("  module" + std::to_string(size)));
  }
  CHECK_THAT(report, ContainsSubstring("  module281\n  and 280 more labels\n"));
  FreeAll(cache, blocks);
}

TEST_CASE("Blocks that a reset has taken leave their label", "[reports]") {
  test::SkipUnlessSimulated();
  const Cache cache(Kind::kDevice);
  AllocateAs("lost", cache, 1024);
  REQUIRE_CUDA(cudaDeviceReset());
  CHECK(RowOf(cache, "lost") == "0 B, 0, 1 KiB");
  CHECK(!harness::IsDeviceStarted(0));
  CHECK(cache->LiveBlocks().empty());
  cache.Free(AllocateAs("lost", cache, 1024));
  CHECK(RowOf(cache, "lost") == "0 B, 0, 1 KiB");
}

TEST_CASE("A report leaves a capture valid", "[reports]") {
  const Cache cache(Kind::kDevice);
  const Stream stream;
  void* block = AllocateAs("kept", cache, 1024, stream);
  runtime_test::Capture capture(stream);
  CHECK_THAT(cache->Report(), ContainsSubstring("the driver has "));
  REQUIRE_CUDA(capture.End());
  cache.Free(block);
}

TEST_CASE("Blocks from one place share a call stack", "[reports]") {
  Options options = UncappedOptions();
  options.call_stacks = true;
  const Cache cache(EACH_KIND, options);
  std::vector<void*> blocks;
  for (volatile int count = 0; count < 3; count = count + 1) blocks.push_back(cache.Allocate(1024, nullptr));
  blocks.push_back(cache.Allocate(2048, nullptr));
  CHECK(LiveBlockAt(cache, blocks[0]).call_stack.size() > 2);
  CHECK(LiveBlockAt(cache, blocks[0]).call_stack == LiveBlockAt(cache, blocks[2]).call_stack);
  CHECK(LiveBlockAt(cache, blocks[0]).call_stack != LiveBlockAt(cache, blocks[3]).call_stack);
  CHECK_THAT(cache->Report(), ContainsSubstring("call stack 1 of 2: 3 KiB in 3 blocks"));
  FreeAll(cache, blocks);
  CHECK_THAT(cache->Report(), !ContainsSubstring("call stack"));
}

TEST_CASE("Lists and reports are safe while other threads allocate", "[reports]") {
  const Cache cache(EACH_KIND);
  Churn churn(cache, /*releases=*/false);
  int wrong = 0;
  for (int reports = 0; reports < 300 || churn.Rounds() < 3000; ++reports) {
    for (const LiveBlock& block : cache->LiveBlocks()) {
      wrong += block.label == std::string(block.bytes == 256 ? "left" : "right") ? 0 : 1;
    }
    wrong += cache->Report().empty() ? 1 : 0;
  }
  churn.Stop();
  CHECK((wrong == 0 && churn.failures == 0));
  CHECK(RowOf(cache, "left") == "0 B, 0, 256 B");
}

TEST_CASE("Running out of memory names its cause", "[reports]") {
  const Kind kind = EACH_KIND;
  Options options = GENERATE(UncappedOptions(), HeapOptions());
  options.max_total_bytes = 64 * kMiB;
  const Cache cache(kind, options);
  void* block = AllocateAs("hog", cache, 32 * kMiB);
  const ScopedLabel label("victim");
  for (const std::size_t bytes : {48 * kMiB, 128 * kMiB, caching_allocator::kNoLimit}) {
    const std::string text = RefusalText(cache, bytes, Shortage::kHardLimit);
    CHECK_THAT(text, ContainsSubstring(" bytes for \"victim\": it would exceed the hard limit, max_total_bytes; "));
    CHECK_THAT(text, ContainsSubstring("has 32 MiB live in 1 block") && ContainsSubstring("hard limit 64 MiB"));
    CHECK_THAT(text, ContainsSubstring("largest holders: \"hog\" 32 MiB in 1 block"));
  }
  const MemoryLimit limit(0);
  const bool is_device = kind == Kind::kDevice;
  CHECK_THAT(RefusalText(cache, 16 * kMiB, is_device ? Shortage::kGpu : Shortage::kHost),
             ContainsSubstring(is_device ? ": the GPU is out of memory; " : ": the host is out of memory; "));
  cache.Free(block);
}

TEST_CASE("A heap whose free memory is in pieces says so", "[reports]") {
  const Cache cache(Kind::kDevice, HeapOptions());
  const std::vector<void*> blocks = AllocateMany(cache, 64, 64 * kKiB, nullptr);
  for (std::size_t index = 0; index < blocks.size(); index += 2) cache.Free(blocks[index]);
  const MemoryLimit limit(0);
  CHECK_THAT(RefusalText(cache, 512 * kKiB, Shortage::kFragmentation),
             ContainsSubstring("in pieces") && ContainsSubstring("2 MiB free in the heap (largest piece "));
  for (std::size_t index = 1; index < blocks.size(); index += 2) cache.Free(blocks[index]);
}

TEST_CASE("Running out of memory can log a report", "[reports]") {
  std::string log;
  Options options = UncappedOptions();
  options.max_total_bytes = kMiB;
  options.report_out_of_memory = true;
  options.log = [&log](const char* line) { log.append(line).append(1, '\n'); };
  const Cache cache(Kind::kDevice, options);
  void* block = AllocateAs("hog", cache, kMiB);
  CHECK(log.empty());
  RefusalText(cache, 256, Shortage::kHardLimit);
  CHECK_THAT(log, StartsWith("cannot allocate 256 bytes of device memory on device 0: it would exceed the hard"));
  CHECK_THAT(log, ContainsSubstring("  hog\n"));
  cache.Free(block);
}

}  // namespace allocator_test
