// CACHING_ALLOCATOR_OPTIONS. A process complains of an entry only once, so no two tests share a bad one.
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstddef>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "caching_allocator/compat/notcub.hpp"
#include "caching_allocator/detail/debug/environment.hpp"
#include "caching_allocator/detail/pool/configuration.hpp"
#include "caching_allocator/managed_allocator.hpp"
#include "tests/allocator/fixtures.hpp"

namespace options_test {

using allocator_test::Cache;
using allocator_test::Kind;
using allocator_test::kMiB;
using caching_allocator::CachingDeviceAllocator;
using caching_allocator::CachingHostAllocator;
using caching_allocator::kNoLimit;
using caching_allocator::Options;
using Catch::Matchers::ContainsSubstring;

// Sets the variable for a scope, and offers options that collect the log.
struct Environment {
  explicit Environment(const std::string& entries) {
    setenv("CACHING_ALLOCATOR_OPTIONS", entries.c_str(), 1);
    options.log = [this](const char* line) { messages.emplace_back(line); };
  }
  ~Environment() { unsetenv("CACHING_ALLOCATOR_OPTIONS"); }

  Options options;
  std::vector<std::string> messages;
};

TEST_CASE("Each entry sets the field that it names", "[options]") {
  namespace detail = caching_allocator::detail;
  const auto in_force = [](const std::string& entries) {
    const Environment environment(entries);
    return detail::WithEnvironment({}, detail::MemoryKind::Pinned(), detail::FindProblem);
  };
  const Options set = in_force(
      " Bin_Growth = 4,min_bin=5 ,, MAX_BIN=None,exact_above=1M,max_cached_bytes=2G,max_cached_fraction=.8,"
      "max_total_bytes=3G,pinned_flags=2,trace_file= My Trace=1.csv,growth_pause_us=70");
  CHECK(set.growth_pause_us == 70);
  CHECK(in_force("shared_event_bytes=8M").shared_event_bytes == 8 * kMiB);
  CHECK(in_force("heap=1").decay_ms == caching_allocator::kNever);  // A program for bins keeps CUB's behaviour.
  CHECK(in_force("decay_ms=10000,heap=1").decay_ms == 10000);
  CHECK(in_force("decay_ms=Never").decay_ms == caching_allocator::kNever);
  CHECK(in_force("reserve_bytes=1G,heap=1").reserve_bytes == 1024 * kMiB);
  CHECK((set.bin_growth == 4 && set.min_bin == 5 && set.max_bin == caching_allocator::kNoBin));
  CHECK((set.exact_above == kMiB && set.max_cached_bytes == 2048 * kMiB && set.max_total_bytes == 3072 * kMiB));
  CHECK((set.max_cached_fraction == 0.8 && set.pinned_flags == 2 && set.trace_file == "My Trace=1.csv"));

  const std::vector<std::pair<std::string, bool Options::*>> switches = {
      {"fine_classes", &Options::fine_classes},
      {"evict_oldest", &Options::evict_oldest},
      {"wait_for_pending", &Options::wait_for_pending},
      {"skip_cleanup", &Options::skip_cleanup},
      {"debug", &Options::debug},
      {"no_cache", &Options::no_cache},
      {"poison", &Options::poison},
      {"report_leaks", &Options::report_leaks},
      {"report_out_of_memory", &Options::report_out_of_memory},
      {"call_stacks", &Options::call_stacks},
      {"heap", &Options::heap},
      {"segments", &Options::segments},
      {"track_peaks", &Options::track_peaks},
      {"fraction_of_free", &Options::fraction_of_free},
      {"wait_in_stream", &Options::wait_in_stream}};
  for (const auto& named : switches) {
    const Options options = in_force(named.first + "=On");
    for (const auto& other : switches) CHECK(options.*other.second == (other.first == named.first));
  }
}

TEST_CASE("What a file of settings or a web page leaves around the text is forgiven", "[options]") {
  const Environment environment(GENERATE("\"min_bin=4,max_bin=5\"\r", "' min_bin=4, max_bin=5 '",
                                         "'min_bin=4','max_bin=5'", "min_bin=\"4\",max_bin = '5'",
                                         "\uFEFFmin_bin=4,\r\nmax_bin=5\r\n", "min_bin\u00A0=4,\u00A0max_bin=5\u00A0"));
  const CachingDeviceAllocator allocator(environment.options);
  CHECK((allocator.min_bin == 4 && allocator.max_bin == 5));
  CHECK(environment.messages.empty());
}

TEST_CASE("Sizes take units of 1024", "[options]") {
  const auto [text, bytes] = GENERATE(table<std::string, std::size_t>({{"0", 0},
                                                                       {"100 b", 100},
                                                                       {"3k", 3072},
                                                                       {"3 KB", 3072},
                                                                       {"5MiB", 5 * kMiB},
                                                                       {"5Mi", 5 * kMiB},
                                                                       {"1.5G", 1536 * kMiB},
                                                                       {"2tb", 2 * kMiB * kMiB},
                                                                       {"18446744073709551614", kNoLimit - 1},
                                                                       {"NONE", kNoLimit}}));
  const Environment environment("max_cached_bytes=" + text);
  CHECK(CachingDeviceAllocator().max_cached_bytes == bytes);
}

TEST_CASE("The variable overrides every constructor, and the public fields show it", "[options]") {
  const Environment environment("min_bin=10,max_bin=20,bin_growth=2,max_cached_bytes=1M,skip_cleanup=1");
  const auto check = [](const caching_allocator::AllocatorBase& allocator) {
    CHECK((allocator.bin_growth == 2 && allocator.min_bin == 10 && allocator.max_bin == 20));
    CHECK((allocator.min_bin_bytes == 1024 && allocator.max_bin_bytes == kMiB));
    CHECK((allocator.max_cached_bytes == kMiB && allocator.skip_cleanup));
  };
  check(CachingDeviceAllocator(environment.options));
  check(CachingHostAllocator());
  check(CachingDeviceAllocator(64U, 1U, 2U, 5));
  check(notcub::CachingHostAllocator(4U));
  CHECK(environment.messages.empty());
}

TEST_CASE("An entry with a prefix is for one kind of memory, and wins in any order", "[options]") {
  const Environment environment(GENERATE("min_bin=1,min_bin=2,device.min_bin=4,managed.min_bin=5",
                                         "Device . min_bin=4,min_bin=2", "pinned.min_bin=2,min_bin=4"));
  CHECK(CachingDeviceAllocator(environment.options).min_bin == 4);
  CHECK(CachingHostAllocator(environment.options).min_bin == 2);
  CHECK(environment.messages.empty());
}

TEST_CASE("Managed memory has a prefix of its own, and no pinned flags", "[options]") {
  const Environment environment("managed.min_bin=5,device.min_bin=4,pinned.min_bin=2,pinned_flags=2");
  CHECK(caching_allocator::CachingManagedAllocator(environment.options).min_bin == 5);
  CHECK(environment.messages.empty());
}

TEST_CASE("A bad entry gets one message, and changes nothing", "[options]") {
  const std::string entry =
      GENERATE("heap", "=1", "hep=1", "log=1", "gpu.heap=1", ".heap=1", "managed.heap=2", "heap=", "heap=1 debug=1",
               "min_bin=-1", "min_bin=1.5", "min_bin=4294967296", "max_cached_bytes=1.5", "max_cached_bytes=1X",
               "max_cached_bytes=G", "max_cached_bytes=1.2.3G", "max_cached_bytes=16777216T", "max_cached_fraction=80",
               "max_cached_fraction=nan", "max_total_bytes=0", "bin_growth=1", "min_bin=9", "max_bin=2",
               "device.pinned_flags=2", "pinned_flags=64", "%s%n", "'heap=1", "max_cached_bytes=18446744073709551616",
               "max_total_bytes=1,5G", "max_cached_fraction=0,8", "max_cached_bytes=2,000,000");
  CAPTURE(entry);
  const Environment environment("max_cached_bytes=1M, " + entry + " ,bin_growth=4," + entry);
  for (const Kind kind : {Kind::kDevice, Kind::kPinned, Kind::kDevice}) {
    const Cache cache(kind, environment.options);
    cache.Cycle(1, nullptr);
    CHECK(cache.Bytes().free == 64);
    CHECK(cache->max_cached_bytes == kMiB);
  }
  REQUIRE(environment.messages.size() == 1);
  CHECK_THAT(environment.messages[0], ContainsSubstring("CACHING_ALLOCATOR_OPTIONS entry \"" + entry + '"'));
}

TEST_CASE("Entries with no comma between them get one line that says so", "[options]") {
  const auto [entries, shown] = GENERATE(table<std::string, std::string>(
      {{"heap=1;debug=1", "heap=1;debug=1"}, {"heap=1\r\ndebug=1", "heap=1\\x0d\\x0adebug=1"}}));
  const Environment environment(entries);
  CHECK_FALSE(CachingDeviceAllocator(environment.options).debug);
  CHECK(environment.messages ==
        std::vector{"ignoring CACHING_ALLOCATOR_OPTIONS entry \"" + shown + "\": commas must separate the entries"});
}

TEST_CASE("The variable can mend a program's bad configuration", "[options]") {
  Environment environment("bin_growth=2,min_bin=6");
  environment.options.bin_growth = 0;
  environment.options.min_bin = 99;
  CHECK(CachingDeviceAllocator(environment.options).ConfigurationError() == nullptr);
  CHECK(environment.messages.empty());
}

TEST_CASE("pinned_flags reach the driver, and leave device memory alone", "[options]") {
  const Environment environment("pinned_flags=" + std::to_string(cudaHostAllocWriteCombined));
  unsigned flags = 0;
  const allocator_test::Calls calls([&flags](const harness::Call& call) {
    if (call.name == "cudaHostAlloc") flags |= call.flags;
    return cudaSuccess;
  });
  Cache(Kind::kDevice, environment.options).Cycle(1, nullptr);
  Cache(Kind::kPinned, environment.options).Cycle(1, nullptr);
  CHECK((flags & cudaHostAllocWriteCombined) != 0);
  CHECK(environment.messages.empty());
}

TEST_CASE("Switching the heap on lifts CUB's default cap, and no cap that somebody chose", "[options]") {
  const std::size_t default_cap = Options().max_cached_bytes;
  {
    const Environment environment("heap=1");
    const Cache cache(Kind::kDevice, environment.options);
    std::vector<void*> blocks(10);
    for (void*& block : blocks) block = cache.Allocate(2 * kMiB, nullptr);
    for (void* block : blocks) cache.Free(block);
    CHECK(cache.Bytes().free == 20 * kMiB);
    CHECK(CachingDeviceAllocator(2U, 8U, 30U, kMiB).max_cached_bytes == kMiB);
  }
  const Environment environment("device.max_cached_bytes=" + std::to_string(default_cap) + ",device.heap=1");
  CHECK(CachingDeviceAllocator().max_cached_bytes == default_cap);
  CHECK(CachingHostAllocator().max_cached_bytes == default_cap);
}

TEST_CASE("A mode's own variable wins over the list", "[options]") {
  const Environment environment("debug=1");
  CHECK(CachingDeviceAllocator().debug);
  setenv("CACHING_ALLOCATOR_DEBUG", GENERATE("0", " Off\r"), 1);
  CHECK_FALSE(CachingDeviceAllocator().debug);
  unsetenv("CACHING_ALLOCATOR_DEBUG");
}

}  // namespace options_test
