// Sticky faults, forks, and a runtime that shuts down first.
#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iterator>

#include "caching_allocator/adapters/pinned.hpp"
#include "tests/allocator/fixtures.hpp"
#include "tests/support/fork.hpp"

namespace allocator_test {

using test::HoldsInForkedChild;

TEST_CASE("After a sticky GPU fault, frees return the error and cache nothing", "[process]") {
  if (test::RanInChildProcess()) return;
  const Cache device(Kind::kDevice);
  const Cache pinned(Kind::kPinned);
  const Stream stream;
  const std::map<const Cache*, void*> blocks{{&device, device.Allocate(256, stream)},
                                             {&pinned, pinned.Allocate(256, stream)}};
  REQUIRE_CUDA(harness::CrashDevice(stream));
  REQUIRE(cudaStreamSynchronize(stream) != cudaSuccess);
  for (const auto& [cache, block] : blocks) {
    CHECK(cache->TryFree(block) != cudaSuccess);
    CHECK(cache->Bytes().free + cache->Bytes().live == 0);
    void* next = nullptr;
    CHECK(cache->TryAllocate(&next, 256, stream) != cudaSuccess);
  }
}

TEST_CASE("An attached stream's calls do not see a sticky fault, but no other stream gets its blocks", "[process]") {
  if (test::RanInChildProcess()) return;
  const Cache cache(Kind::kDevice);
  const Stream stream;
  const Stream other;
  REQUIRE_CUDA(cache->AttachStream(stream));
  void* block = cache.Allocate(256, stream);
  REQUIRE_CUDA(harness::CrashDevice(stream));
  REQUIRE(cudaStreamSynchronize(stream) != cudaSuccess);
  cache.Free(block);
  CHECK(cache.Cycle(256, stream) == block);
  CHECK(cache.TryAllocate(&block, 256, other) != cudaSuccess);
  CHECK(cache->DetachStream(stream) != cudaSuccess);
}

TEST_CASE("A block that a faulted device has used holds up no other block's release", "[process]") {
  test::SkipUnlessSimulated();  // A fault ends every context of one GPU.
  const Cache cache(Kind::kDevice);
  const Stream healthy(0);
  const Stream faulty(1);
  void* stuck = cache.Allocate(256, healthy);
  REQUIRE_CUDA(cache->RecordStream(stuck, faulty));
  REQUIRE_CUDA(cache->AttachStream(healthy));
  void* deferred = cache.Allocate(kMiB, healthy);
  REQUIRE_CUDA(cache->DetachStream(healthy));
  REQUIRE_CUDA(harness::CrashDevice(faulty));
  CHECK(cache.TryFree(stuck) != cudaSuccess);
  cache.Free(deferred);
  CHECK(cache->FreeAllCached() != cudaSuccess);
  CHECK(cache.Statistics().reserved_bytes == 256);
}

TEST_CASE("A forked child makes no CUDA call, not even from the destructor", "[process]") {
  auto cache = std::make_unique<Cache>(EACH_KIND);
  void* live = cache->Allocate(256, nullptr);
  cache->Cycle(256, nullptr);
  CHECK(HoldsInForkedChild([&] {
    const Calls calls;
    void* block = nullptr;
    const bool refused = cache->TryAllocate(&block, 256, nullptr) == cudaErrorInitializationError &&
                         cache->TryFree(live) == cudaErrorInitializationError &&
                         (*cache)->FreeAllCached() == cudaErrorInitializationError &&
                         (*cache)->GetStatistics().devices.empty();
    cache.reset();
    return refused && calls.counts.empty();
  }));
  cache->Free(live);
}

TEST_CASE("Attachments and adapters make no CUDA call in a forked child", "[process]") {
  using Bytes = std::vector<char, caching_allocator::PinnedAllocator<char>>;
  CachingHostAllocator host;
  const Stream stream;
  auto attachment = std::make_unique<caching_allocator::StreamAttachment>(host, stream);
  auto bytes = std::make_unique<Bytes>(1, Bytes::allocator_type(stream, host));
  const std::size_t wanted = GENERATE(std::size_t{2}, std::size_t{1} << 50U);
  CHECK(HoldsInForkedChild([&] {
    const Calls calls;
    try {
      bytes->resize(wanted);
    } catch (const std::exception&) {
      bytes.reset();
      attachment.reset();
      return calls.counts.empty();
    }
    return false;
  }));
}

TEST_CASE("An allocator that was not used before a fork works in the child", "[process]") {
  test::SkipUnlessSimulated();  // This process has started CUDA, so its child cannot.
  const Cache cache(EACH_KIND);
  CHECK(HoldsInForkedChild([&] {
    void* block = nullptr;
    return cache.TryAllocate(&block, 256, nullptr) == cudaSuccess;
  }));
}

TEST_CASE("Each child of a fork writes a trace of its own, though the allocator was made before", "[process]") {
  test::SkipUnlessSimulated();
  const std::filesystem::path folder = std::filesystem::temp_directory_path() / ("traces-" + std::to_string(getpid()));
  std::filesystem::create_directory(folder);
  Options options = UncappedOptions();
  options.trace_file = folder / GENERATE("%p.csv", "one name.csv");
  options.log = [](const char* /*line*/) {};
  const Cache cache(Kind::kDevice, options);
  const auto cycle = [&cache] {
    void* block = nullptr;
    return cache.TryAllocate(&block, 256, nullptr) == cudaSuccess && cache.TryFree(block) == cudaSuccess;
  };
  CHECK((HoldsInForkedChild(cycle) && HoldsInForkedChild(cycle) && cycle()));
  std::vector<std::ptrdiff_t> lines;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    std::ifstream file(entry.path());
    lines.push_back(std::count(std::istreambuf_iterator<char>(file), {}, '\n'));
  }
  std::filesystem::remove_all(folder);
  CHECK(lines == std::vector<std::ptrdiff_t>{3, 3, 3});
}

TEST_CASE("A process that is told to trace to another's file says which it writes instead", "[process]") {
  test::SkipUnlessSimulated();
  const std::filesystem::path folder = std::filesystem::temp_directory_path() / ("ranks." + std::to_string(getpid()));
  std::filesystem::create_directory(folder);
  const auto lines_in = [](const std::filesystem::path& path) {
    std::ifstream file(path);
    return std::count(std::istreambuf_iterator<char>(file), {}, '\n');
  };
  const std::string suffix = GENERATE(".csv", "");
  std::string message;
  Options options = UncappedOptions();
  options.trace_file = folder / ("trace" + suffix);
  options.log = [&message](const char* line) { message = line; };
  std::ofstream(options.trace_file) << "a\nlonger\ntrace\nof\nan\nearlier\nrun\n";
  const Cache first(Kind::kDevice, options);
  first.Cycle(256, nullptr);
  CHECK(message.empty());
  CHECK(HoldsInForkedChild([&] {
    const CachingDeviceAllocator second(options);
    const std::string own = folder / ("trace." + std::to_string(getpid()) + suffix);
    return lines_in(own) == 1 && message.find(own) != std::string::npos;
  }));
  CHECK(lines_in(options.trace_file) == 3);
  std::filesystem::remove_all(folder);
}

TEST_CASE("A trace to standard output is added to the log that it is redirected to", "[process]") {
  const std::string log = std::filesystem::temp_directory_path() / ("job-" + std::to_string(getpid()) + ".log");
  std::ofstream(log) << "earlier\n";
  CHECK(HoldsInForkedChild([&] {
    Options options;
    options.trace_file = "/dev/stdout";
    if (dup2(open(log.c_str(), O_WRONLY | O_APPEND), STDOUT_FILENO) < 0) return false;
    const CachingDeviceAllocator traced(options);
    return true;
  }));
  std::ifstream file(log);
  CHECK(std::string(std::istreambuf_iterator<char>(file), {}).find("earlier\nThread,") == 0);
  std::filesystem::remove(log);
}

TEST_CASE("The destructor leaves everything alone once the runtime has shut down", "[process]") {
  auto cache = std::make_unique<Cache>(Kind::kDevice);
  void* block = cache->Cycle(256, nullptr);
  {
    const Calls calls([](const harness::Call&) { return cudaErrorCudartUnloading; });
    cache.reset();
    CHECK(calls.counts.count("cudaFree") + calls.counts.count("cudaEventDestroy") == 0);
  }
  REQUIRE_CUDA(cudaFree(block));
}

}  // namespace allocator_test
