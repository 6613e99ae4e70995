// Compiled with CUDA_API_PER_THREAD_DEFAULT_STREAM, under which calls have other symbols.
#include <cstdint>
#include <string>

#include "stress/runtime/interceptor.hpp"
#include "stress/runtime/work.hpp"
#include "tests/support/runtime.hpp"

namespace {

struct LastCall final : harness::Interceptor {
  void After(const harness::Call& made, cudaError_t /*result*/) override { call = made; }
  harness::Call call;
};

}  // namespace

TEST_CASE("In a per-thread build, stream 0 is the thread's own", "[runtime][layer]") {
  unsigned long long of_null = 0;
  unsigned long long of_per_thread = 1;
  LastCall last;
  const harness::ScopedInterceptor scope(last);
  REQUIRE_CUDA(cudaStreamGetId(cudaStreamPerThread, &of_per_thread));
  REQUIRE_CUDA(cudaStreamGetId(nullptr, &of_null));
  CHECK(of_null == of_per_thread);
  CHECK(std::string(last.call.name) == "cudaStreamGetId");
  CHECK(last.call.stream == cudaStreamPerThread);

  void* memory = nullptr;
  std::uint64_t word = 0;
  REQUIRE_CUDA(cudaMalloc(&memory, 8));
  const test::Stream blocking = test::Stream::Blocking();
  harness::Gate gate(blocking);  // It would hold back the legacy stream.
  REQUIRE_CUDA(harness::Stamp(cudaStreamPerThread, memory, 8, 5));
  REQUIRE_CUDA(cudaMemcpy(&word, memory, 8, cudaMemcpyDeviceToHost));
  CHECK(word == 5);
  CHECK(std::string(last.call.name) == "cudaMemcpy");
  gate.Open();
  REQUIRE_CUDA(cudaFree(memory));
}
