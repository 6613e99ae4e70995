// Owning, moving and failing to allocate.
#include <limits>
#include <type_traits>

#include "tests/buffers/fixtures.hpp"

namespace buffer_test {
namespace {

using Catch::Matchers::StartsWith;

using caching_allocator::make_device_unique;
using caching_allocator::make_host_unique;

template <typename Buffer>
constexpr bool kMovesOnly = !std::is_copy_constructible_v<Buffer> && !std::is_copy_assignable_v<Buffer> &&
                            std::is_nothrow_move_constructible_v<Buffer> && std::is_nothrow_move_assignable_v<Buffer>;
static_assert(kMovesOnly<Device> && kMovesOnly<Pinned>);
static_assert(std::is_nothrow_move_constructible_v<Shared> && std::is_nothrow_move_assignable_v<Shared>);
static_assert(std::is_same_v<decltype(std::declval<const Pinned&>().Read()[0]), const Word&>);

template <typename Body>
std::string BadAllocMessage(Body body) {
  try {
    body();
  } catch (const std::bad_alloc& error) {
    return error.what();
  }
  return "nothing was thrown";
}

template <typename Buffer, typename Allocator>
void CheckOwnership(Allocator& allocator, cudaStream_t stream) {
  Buffer buffer(allocator, kWords, stream);
  CHECK(buffer.size() == kWords);
  CHECK(buffer.size_bytes() == kBytes);
  CHECK(buffer.stream() == stream);

  Buffer other(allocator, 1, stream);
  CHECK(allocator.live_blocks.size() == 2);
  other = std::move(buffer);
  CHECK(allocator.live_blocks.size() == 1);
  CHECK(other.size() == kWords);
  CHECK(buffer.empty());  // NOLINT(bugprone-use-after-move)
  other = {};
  CHECK(allocator.live_blocks.empty());
}

TEST_CASE_METHOD(Bench, "a buffer owns one block", "[buffers]") {
  CheckOwnership<Device>(device, first);
  CheckOwnership<Pinned>(host, first);
}

TEST_CASE_METHOD(Bench, "empty buffers hold no block, and work", "[buffers]") {
  const bool constructed = GENERATE(false, true);
  Device on_device = constructed ? Device(device, 0, first) : Device();
  Pinned pinned = constructed ? Pinned(host, 0, first) : Pinned();
  Shared shared = constructed ? Shared(device, 0, first) : Shared();
  const Shared clone = shared;
  CopyAsync(on_device, pinned, second);
  CHECK(on_device.Write(second) == nullptr);
  CHECK(shared.Write(second) == nullptr);
  CHECK(clone.Read(second) == nullptr);
  CHECK(on_device.data() == nullptr);
  CHECK(pinned.Write(second) == nullptr);
  CHECK(pinned.Write().size() == 0);
  CHECK_FALSE(pinned.WriteWouldBlock());
  CHECK(device.live_blocks.size() + host.live_blocks.size() == 0);
}

TEST_CASE_METHOD(Bench, "the unique pointers own one block", "[buffers]") {
  struct Constructed {
    int value = 1;
  };
  {
    const caching_allocator::device_unique_ptr<Word[]> words = make_device_unique<Word[]>(device, kWords, first);
    const caching_allocator::host_unique_ptr<Word> result = make_host_unique<Word>(host, first);
    const auto one = make_device_unique<Word>(device, first);
    const auto many = caching_allocator::make_host_unique_uninitialized<Constructed[]>(host, 3, first);
    const auto odd = caching_allocator::make_device_unique_uninitialized<Constructed>(device, first);
    CHECK(device.CacheStatus().at(0).liveRequested == kBytes + sizeof(Word) + sizeof(Constructed));
    CHECK(host.CacheStatus().liveRequested == sizeof(Word) + 3 * sizeof(Constructed));

    REQUIRE_CUDA(harness::Stamp(first, words.get(), kBytes, 7));
    REQUIRE_CUDA(cudaMemcpyAsync(result.get(), words.get() + kWords - 1, sizeof(Word), cudaMemcpyDefault, first));
    first.Synchronize();
    CHECK(*result == 7);
  }
  CHECK(device.live_blocks.size() + host.live_blocks.size() == 0);
}

TEST_CASE_METHOD(Bench, "without an allocator, the unique pointers use the default pair", "[buffers]") {
  CachingDeviceAllocator& default_device = caching_allocator::DefaultDeviceAllocator();
  CachingHostAllocator& default_host = caching_allocator::DefaultHostAllocator();
  {
    const auto words = make_device_unique<Word[]>(kWords, first);
    const auto word = make_device_unique<Word>(first);
    const auto letters = make_host_unique<char[]>(3, first);
    const auto number = caching_allocator::make_host_unique_uninitialized<int>(first);
    CHECK(default_device.CacheStatus().at(0).liveRequested == kBytes + sizeof(Word));
    CHECK(default_host.CacheStatus().liveRequested == 3 + sizeof(int));
  }
  CHECK(default_device.live_blocks.size() + default_host.live_blocks.size() == 0);
  REQUIRE_CUDA(default_device.FreeAllCached());
  REQUIRE_CUDA(default_host.FreeAllCached());
}

TEST_CASE_METHOD(Bench, "running out of memory says what was asked and what is held", "[buffers]") {
  const Device on_device(device, kWords, first);
  const Pinned pinned(host, 2 * kWords, first);
  const allocator_test::MemoryLimit limit(0);
  CHECK_THAT(BadAllocMessage([&] { return Device(device, 1000, first); }),
             StartsWith("caching_allocator: cannot allocate 1000 x 8 bytes (8000 in all) of device memory: the GPU is "
                        "out of memory; device 0 has 1 KiB live in 1 block (1 KiB requested), 0 B cached, "));
  CHECK_THAT(BadAllocMessage([&] { return make_host_unique<char[]>(host, 5000, first); }),
             StartsWith("caching_allocator: cannot allocate 5000 x 1 bytes (5000 in all) of pinned memory: the host is "
                        "out of memory; pinned memory has 2 KiB live in 1 block (2 KiB requested), 0 B cached, "));
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE_METHOD(Bench, "running out of memory names the freed bytes that a graph keeps", "[buffers]") {
  runtime_test::Capture capture(first);
  make_host_unique<char[]>(host, 256, first).reset();
  REQUIRE_CUDA(capture.End());
  const allocator_test::MemoryLimit limit(0);
  CHECK_THAT(BadAllocMessage([&] { return make_host_unique<char[]>(host, 1, first); }),
             ContainsSubstring("0 B live in 0 blocks (0 B requested), 0 B cached, 256 B awaiting release"));
  REQUIRE_CUDA(cudaGraphDestroy(capture.graph.Release()));
  CHECK(allocator_test::BecomesEmpty(host));
}

TEST_CASE_METHOD(Bench, "saying what is held takes no CUDA call", "[buffers]") {
  NewFilled<Device>(1);
  Calls calls;
  CHECK_THAT(BadAllocMessage([&] { return Device(device, SIZE_MAX / sizeof(Word), first); }),
             ContainsSubstring("device 0 has 0 B live in 0 blocks (0 B requested), 1 KiB cached"));
  calls.counts.erase("cudaPeekAtLastError");  // Throwing the error takes it out of CUDA's slot.
  CHECK(calls.counts.empty());
}

TEST_CASE_METHOD(Bench, "a size that overflows is refused", "[buffers]") {
  // Times eight, these wrap round to 0, 8 and nearly 2^64.
  const std::size_t count =
      GENERATE(std::size_t{1} << 61U, (std::size_t{1} << 61U) + 1, std::numeric_limits<std::size_t>::max());
  const auto overflows = ContainsSubstring(std::to_string(count) + " x 8 bytes (which overflows size_t)");
  CHECK_THAT(BadAllocMessage([&] { return Device(device, count, first); }), overflows);
  CHECK_THAT(BadAllocMessage([&] { return Pinned(host, count, first); }), overflows);
  CHECK_THAT(BadAllocMessage([&] { return Shared(device, count, first); }), overflows);
  CHECK_THAT(BadAllocMessage([&] { return make_device_unique<Word[]>(device, count, first); }), overflows);
  CHECK_THAT(BadAllocMessage([&] { return make_host_unique<Word[]>(host, count, first); }), overflows);
}

TEST_CASE_METHOD(Bench, "a badly configured allocator is named as the cause", "[buffers]") {
  CachingDeviceAllocator bad(1U);
  REQUIRE(bad.ConfigurationError() != nullptr);
  CHECK_THROWS_WITH(Device(bad, 1, first), ContainsSubstring(bad.ConfigurationError()));
  CHECK(ErrorOf([&] { return Device(bad, 1, first); }) == cudaErrorInvalidValue);
}

TEST_CASE_METHOD(Bench, "destructors survive the failure of every CUDA call", "[buffers]") {
  test::SkipUnlessSimulated();  // The events cannot be destroyed.
  Pinned pinned = NewPinned(1);
  Device on_device(device, kWords, first);
  auto unique = make_device_unique<Word>(device, first);
  CopyAsync(on_device, pinned, second);
  {
    const Calls failing([](const harness::Call&) { return cudaErrorUnknown; });
    pinned = {};
    on_device = {};
    unique.reset();
  }
  CHECK(device.live_blocks.size() + host.live_blocks.size() == 0);
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("buffers leave no event behind", "[buffers]") {
  const std::size_t before = harness::OutstandingResources().events;
  {
    Bench bench;
    Shared shared = bench.NewFilled<Shared>(1);
    CopyAsync(shared, bench.NewPinned(2), bench.second);
    CHECK(bench.DeviceHolds(shared, 2));
  }
  CHECK(harness::OutstandingResources().events == before);
}

TEST_CASE_METHOD(Bench, "a device buffer on its own stream adds no CUDA call to the allocator's", "[buffers]") {
  const caching_allocator::StreamAttachment attached(device, first);
  {
    const Device warm(device, kWords, first);
  }
  const Calls calls;
  {
    Device buffer(device, kWords, first);
    CHECK(buffer.Write(first) == buffer.data());
    CHECK(buffer.Read(first) == buffer.data());
  }
  CHECK(calls.counts.empty());
}

}  // namespace
}  // namespace buffer_test
