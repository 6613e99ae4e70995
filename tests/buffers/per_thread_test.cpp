// Compiled as a program with per-thread default streams would be.
#include "tests/buffers/null_streams.hpp"

namespace buffer_test {
namespace {

TEST_CASE_METHOD(Bench, "the null stream is that of the caller's translation unit", "[buffers]") {
  const bool per_thread = GENERATE(false, true);
  const std::vector<cudaStream_t> seen = per_thread ? NullStreamsSeen(*this) : NullStreamsOfLegacyBuild(*this);
  REQUIRE_FALSE(seen.empty());
  for (const cudaStream_t stream : seen) CHECK(stream == (per_thread ? cudaStreamPerThread : cudaStreamLegacy));
}

}  // namespace
}  // namespace buffer_test
