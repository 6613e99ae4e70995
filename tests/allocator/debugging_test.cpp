// Statistics, the log, the debugging modes and the trace.
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>

#include "tests/allocator/fixtures.hpp"

namespace allocator_test {
namespace {

struct Logged {
  std::vector<std::string> lines;

  Options With(bool Options::* mode) {
    Options options = UncappedOptions();
    if (mode != nullptr) options.*mode = true;
    options.log = [this](const char* line) { lines.emplace_back(line); };
    return options;
  }

  [[nodiscard]] bool IsOnly(const std::string& part) const {
    return lines.size() == 1 && lines[0].find(part) != std::string::npos;
  }
};

class Variable {
 public:
  Variable(const char* name, const std::string& value) : name_(name) { setenv(name, value.c_str(), 1); }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { unsetenv(name_); }

 private:
  const char* name_;
};

std::vector<unsigned char> ContentsOf(const void* block, std::size_t bytes) {
  std::vector<unsigned char> contents(bytes);
  REQUIRE_CUDA(cudaMemcpy(contents.data(), block, bytes, cudaMemcpyDefault));
  return contents;
}

std::string Hex(const void* pointer) {
  std::ostringstream text;
  text << "0x" << std::hex << reinterpret_cast<std::uintptr_t>(pointer);
  return text.str();
}

}  // namespace

TEST_CASE("Statistics tell where the memory is, and how it got there", "[debugging]") {
  const Cache cache(EACH_KIND);
  const Stream first;
  const Stream second;
  cache.Cycle(200, first);
  cache.CycleInOrder(200, first);
  first.Synchronize();
  void* live = cache.Allocate(200, second);
  cache.Cycle(4096, second);
  second.Synchronize();
  const Gate gate(first);
  cache.Cycle(1024, first);

  const caching_allocator::MemoryStatistics memory = cache.Statistics();
  CHECK((memory.requested_bytes == 200 && memory.live_bytes == 256));
  CHECK((memory.pending_bytes == 1024 && memory.idle_bytes == 4096));
  CHECK((memory.same_stream_hits == 1 && memory.other_stream_hits == 1 && memory.misses == 3));
  CHECK((memory.driver_allocations == 3 && memory.driver_frees == 0));
  CHECK((memory.reserved_bytes == 5376 && memory.peak_reserved_bytes == 5376));
  REQUIRE(memory.classes.size() == 3);
  CHECK((memory.classes[1].block_bytes == 1024 && memory.classes[1].pending_bytes == 1024));
  std::ostringstream table;
  table << cache->GetStatistics();
  CHECK(table.str().find("all       200 B       256 B       1 KiB       4 KiB           1           1           3\n") !=
        std::string::npos);
  cache.Free(live);
}

TEST_CASE("Statistics can be read while other threads allocate", "[debugging]") {
  const Cache cache(EACH_KIND);
  const std::array<Stream, 2> streams;
  auto worker = std::async(std::launch::async, [&] {
    for (std::size_t round = 0; round < 2000; ++round) {
      void* block = nullptr;
      if (cache.TryAllocate(&block, 256, streams.at(round % 2)) != cudaSuccess) return false;
      if (cache->FreeAsync(block, streams.at(round / 2 % 2)) != cudaSuccess) return false;
    }
    return true;
  });
  std::size_t most_live = 0;
  while (worker.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
    most_live = std::max(most_live, cache.Statistics().live_blocks);
  }
  CHECK(worker.get());
  CHECK(most_live <= 2);  // One block, which each list may have had when it was read.
  CHECK(cache.Statistics().Allocations() == 2000);
}

TEST_CASE("The debug flag logs at run time, and changes nothing else", "[debugging]") {
  Logged logged;
  Options options = logged.With(nullptr);
  options.max_bin = 10;
  const Cache cache(EACH_KIND, options);
  void* block = cache.CycleInOrder(256, nullptr);
  CHECK(logged.lines.empty());
  cache->debug = true;
  CHECK(cache.CycleInOrder(256, nullptr) == block);
  cache.Cycle(2000, nullptr);
  CHECK(cache.TryAllocate(&block, SIZE_MAX, nullptr) == cudaErrorMemoryAllocation);
  REQUIRE_CUDA(cache->FreeAllCached());
  REQUIRE(logged.lines.size() == 5);
  CHECK(logged.lines[3].find(" free ") != std::string::npos);
  CHECK(logged.lines[4].find("cudaErrorMemoryAllocation") != std::string::npos);
}

TEST_CASE("Blocks that are live at destruction can be reported", "[debugging]") {
  Logged logged;
  void* leaked = nullptr;
  {
    const Cache cache(Kind::kDevice, logged.With(&Options::report_leaks));
    leaked = cache.Allocate(300, nullptr);
    cache.Cycle(256, nullptr);
  }
  REQUIRE(logged.lines.size() == 3);
  CHECK(logged.lines[0].find("leaks at the allocator's end: device 0 has 512 B live in 1 block ") == 0);
  CHECK(logged.lines[2].find(Hex(leaked) + " of 300 bytes") != std::string::npos);
  REQUIRE_CUDA(cudaFree(leaked));
}

TEST_CASE("With the cache switched off, blocks are exact and go straight back", "[debugging]") {
  const Variable variable("CACHING_ALLOCATOR_NO_CACHE", GENERATE("1", "ON"));
  const Cache cache(EACH_KIND);
  const std::size_t before = DriverBlocks();
  void* block = cache.Allocate(300, nullptr);
  CHECK(cache.Statistics().reserved_bytes == 300);
  cache.Free(block);
  cache.Cycle(0, nullptr);
  CHECK(DriverBlocks() == before);
}

TEST_CASE("A bad value in a variable gets one message, and is ignored", "[debugging]") {
  const Variable variable("CACHING_ALLOCATOR_NO_CACHE", "maybe");
  Logged logged;
  const Cache device(Kind::kDevice, logged.With(nullptr));
  const Cache pinned(Kind::kPinned, logged.With(nullptr));
  CHECK(logged.IsOnly("CACHING_ALLOCATOR_NO_CACHE=maybe"));
  device.Cycle(1, nullptr);
  CHECK(device.Bytes().free == 256);
}

TEST_CASE("Poison marks fresh blocks, and shows a write after free at the next reuse", "[debugging]") {
  Logged logged;
  const Cache cache(EACH_KIND, logged.With(&Options::poison));
  const Stream stream;
  auto* block = static_cast<char*>(cache.Cycle(2 * kMiB, stream));
  const bool plant = GENERATE(false, true);
  if (plant) REQUIRE_CUDA(cudaMemsetAsync(block + kMiB + 5, 0, 1, stream));
  stream.Synchronize();
  REQUIRE(cache.Allocate(2 * kMiB, stream) == block);
  CHECK((plant ? logged.IsOnly("changed at offset 1048581") : logged.lines.empty()));
  CHECK((ContentsOf(block, 2 * kMiB) == std::vector<unsigned char>(2 * kMiB, caching_allocator::kFreshByte)));
  cache.Free(block);
}

TEST_CASE("Poison never lands on data that is in use", "[debugging]") {
  Logged logged;
  const Cache cache(Kind::kPinned, logged.With(&Options::poison));
  const runtime_test::DeviceMemory target = runtime_test::NewDeviceMemory(256);
  const Stream stream;
  const Stream other;
  cudaStream_t copying = GENERATE(false, true) ? stream : other;
  Gate gate(copying);
  void* block = std::memset(cache.Allocate(256, stream), 7, 256);
  REQUIRE_CUDA(cudaMemcpyAsync(target, block, 256, cudaMemcpyHostToDevice, copying));
  REQUIRE_CUDA(cache->RecordStream(block, copying));
  cache.Free(block);
  gate.Open();
  REQUIRE_CUDA(cudaDeviceSynchronize());
  CHECK(ContentsOf(target, 256) == std::vector<unsigned char>(256, 7));
  CHECK(cache.Cycle(256, stream) == block);
  CHECK(logged.lines.empty());
}

TEST_CASE("Poison never overtakes the legacy stream, which a blocking stream follows unseen", "[debugging]") {
  Logged logged;
  const Cache cache(Kind::kPinned, logged.With(&Options::poison));
  const runtime_test::DeviceMemory target = runtime_test::NewDeviceMemory(256);
  const Stream blocking = Stream::Blocking();
  void* block = std::memset(cache.Allocate(256, cudaStreamLegacy), 7, 256);
  Gate gate(cudaStreamLegacy);
  REQUIRE_CUDA(cudaMemcpyAsync(target, block, 256, cudaMemcpyHostToDevice, cudaStreamLegacy));
  REQUIRE_CUDA(cache->FreeAsync(block, GENERATE(false, true) ? cudaStreamPerThread : cudaStream_t{blocking}));
  gate.Open();
  REQUIRE_CUDA(cudaDeviceSynchronize());
  CHECK(ContentsOf(target, 256) == std::vector<unsigned char>(256, 7));
}

#ifdef __SANITIZE_ADDRESS__
extern "C" int __asan_address_is_poisoned(const volatile void*);  // NOLINT(bugprone-reserved-identifier)

TEST_CASE("With poison on, the address sanitizer guards cached pinned blocks", "[debugging]") {
  const Cache cache(Kind::kPinned, Logged().With(&Options::poison));
  void* block = cache.Cycle(256, nullptr);
  CHECK(__asan_address_is_poisoned(block) == 1);
  REQUIRE(cache.Allocate(256, nullptr) == block);
  CHECK(__asan_address_is_poisoned(block) == 0);
  cache.Free(block);
}
#endif

TEST_CASE("The debugging modes report an attached stream that is captured or replaced", "[debugging]") {
  test::SkipUnlessSimulated();  // What the program does is undefined on a GPU.
  Logged logged;
  const Cache cache(EACH_KIND, logged.With(GENERATE(&Options::debug, &Options::poison, &Options::no_cache)));
  const auto reports = [&logged](const char* words) {
    const auto has_words = [words](const std::string& line) { return line.find(words) != std::string::npos; };
    return std::count_if(logged.lines.begin(), logged.lines.end(), has_words);
  };
  Stream stream;
  const cudaStream_t handle = stream;
  REQUIRE_CUDA(cache->AttachStream(handle));
  cache.Cycle(256, handle);
  void* block = cache.Allocate(256, handle);
  CHECK(reports("attached stream") == 0);

  std::optional<runtime_test::Capture> capture;
  const bool is_captured = GENERATE(false, true);
  if (is_captured) {
    capture.emplace(handle, cudaStreamCaptureModeRelaxed);
  } else {
    stream.Destroy();
    stream = Stream();
    REQUIRE(stream == handle);
  }
  const char* words = is_captured ? "is being captured" : "was destroyed";
  void* other = cache.Allocate(256, handle);
  CHECK(reports(words) == 1);
  REQUIRE_CUDA(cache->RecordStream(other, handle));
  CHECK(reports(words) == 2);
  static_cast<void>(cache.TryFree(block));
  CHECK(reports(words) == 3);
  capture.reset();
  static_cast<void>(cache.TryFree(other));
  static_cast<void>(cache->DetachStream(handle));
}

TEST_CASE("Both allocators trace to one file", "[debugging]") {
  const bool is_quoted = GENERATE(false, true);  // As from a file of variables.
  const std::string stem =
      std::filesystem::temp_directory_path() / (is_quoted ? "caching-allocator-quoted-" : "caching-allocator-trace-");
  const Variable variable("CACHING_ALLOCATOR_TRACE", is_quoted ? '"' + stem + "%p.csv\"\r" : stem + "%p.csv");
  const Cache device(Kind::kDevice);
  const Cache pinned(Kind::kPinned);
  const Stream stream;
  void* first = device.Allocate(300, nullptr);
  const caching_allocator::ScopedLabel label("=\"a\",\n");
  const std::string cell = R"("'=""a"",\x0a")";
  void* second = pinned.Cycle(5, stream);
  REQUIRE_CUDA(device->FreeAsync(first, stream));
  void* refused = nullptr;
  CHECK(pinned.TryAllocate(&refused, SIZE_MAX, stream) == cudaErrorMemoryAllocation);

  const std::string path = stem + std::to_string(getpid()) + ".csv";
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  CHECK(line == "Thread,Time,Action,Pointer,Size,Stream,Device,Memory,Label");
  const std::string prefix = std::to_string(getpid()) + ",00:00:00.000000,";
  for (const std::string& expected :
       {"allocate," + Hex(first) + ",300,0x1,0,device,",
        "allocate," + Hex(second) + ",5," + Hex(stream) + ",0,pinned," + cell,
        "free," + Hex(second) + ",5," + Hex(stream) + ",0,pinned," + cell,
        "free," + Hex(first) + ",300," + Hex(stream) + ",0,device,",
        "allocate failure,0x0,18446744073709551615," + Hex(stream) + ",-1,pinned," + cell}) {
    REQUIRE(std::getline(file, line));
    const auto time = line.begin() + static_cast<std::ptrdiff_t>(line.find(','));
    std::replace_if(time, time + 16, [](char letter) { return letter >= '0' && letter <= '9'; }, '0');
    CHECK(line == prefix + expected);
  }
  std::filesystem::remove(path);
}

TEST_CASE("A trace that cannot be written gets one message, and fails no allocation", "[debugging]") {
  Logged logged;
  Options options = logged.With(nullptr);
  options.trace_file = GENERATE("/dev/full", "/dev/null/no-such-folder");
  const Cache cache(Kind::kDevice, options);
  cache.Cycle(1, nullptr);
  CHECK(logged.IsOnly("tracing stops: cannot write " + options.trace_file));
}

}  // namespace allocator_test
