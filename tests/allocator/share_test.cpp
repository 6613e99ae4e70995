// How much of the memory the cap is.
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "caching_allocator/detail/base/cgroup.hpp"
#include "tests/allocator/heap_fixtures.hpp"

namespace allocator_test {

TEST_CASE("The default pair's cap leaves room where others hold most of the GPU", "[limits]") {
  test::SkipUnlessSimulated();  // Other programs may be using a GPU.
  const bool of_free = GENERATE(false, true);
  const Stream stream;
  const Kind kind = EACH_KIND;
  const Cache cache(kind, of_free ? caching_allocator::DefaultPairOptions() : caching_allocator::CmsOptions());
  std::size_t free = 0;
  std::size_t total = 0;
  REQUIRE_CUDA(cudaMemGetInfo(&free, &total));
  const runtime_test::DeviceMemory others = runtime_test::NewDeviceMemory(free - 100 * kMiB);
  FreeAll(cache, AllocateMany(cache, 24, 4 * kMiB, stream));
  CHECK(cache.Statistics().reserved_bytes == (of_free && kind == Kind::kDevice ? 80 : 96) * kMiB);
}

TEST_CASE("The lowest limit of the process's control groups is found, in either version", "[limits]") {
  namespace fs = std::filesystem;
  const fs::path root = fs::temp_directory_path() / ("cgroups-" + std::to_string(getpid()));
  const auto write = [&root](const char* path, const char* text) {
    fs::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text << '\n';
  };
  const auto limit = [&root] { return caching_allocator::detail::CgroupMemoryLimit(root); };
  CHECK(limit() == caching_allocator::kNoLimit);
  write("proc/self/cgroup", "0::/jobs/job 7/step");
  write("sys/fs/cgroup/jobs/job 7/step/memory.max", "max");
  CHECK(limit() == caching_allocator::kNoLimit);
  write("sys/fs/cgroup/jobs/job 7/memory.max", "8000");
  write("sys/fs/cgroup/jobs/memory.max", "9000");
  CHECK(limit() == 8000);

  // A container sees its own group at the top, whatever its name.
  write("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/docker/abc\n0::/");
  write("sys/fs/cgroup/memory/other/memory.limit_in_bytes", "1");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "7000");
  CHECK(limit() == 7000);
  fs::remove_all(root);
}

}  // namespace allocator_test
