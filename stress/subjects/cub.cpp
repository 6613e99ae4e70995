// Compiled twice: against CUB as it is, and with SUBJECT_CUB_PATCHED against the patched header in its own namespace.
#include <cuda_runtime_api.h>

#include <cub/util_allocator.cuh>
#include <cub/version.cuh>
#include <string>

#include "stress/subjects/subject.hpp"

#ifdef SUBJECT_CUB_PATCHED
#include "cub_patch_status.hpp"
#endif

namespace subjects {
namespace {

class CubAllocator final : public Allocator {
 public:
  explicit CubAllocator(const Config& config)
      : cub_(config.bin_growth, config.min_bin, config.max_bin, config.max_cached_bytes) {}

  cudaError_t Allocate(void** pointer, std::size_t bytes, cudaStream_t stream) override {
    return cub_.DeviceAllocate(pointer, bytes, stream);
  }
  cudaError_t Free(int device, void* pointer) override { return cub_.DeviceFree(device, pointer); }
  cudaError_t FreeAllCached() override { return cub_.FreeAllCached(); }
  cudaError_t SetMaxCachedBytes(std::size_t bytes) override { return cub_.SetMaxCachedBytes(bytes); }

  std::map<int, Usage> Counters() override {
    std::map<int, Usage> counters;
    for (const auto& [device, bytes] : cub_.cached_bytes) counters[device] = {bytes.free, bytes.live};
    return counters;
  }

 private:
  CUB_NS_QUALIFIER::CachingDeviceAllocator cub_;
};

Subject DescribeCub(const std::string& name, const std::string& state) {
  Subject subject;
  subject.name = name;
  subject.summary = "CUB " + std::to_string(CUB_MAJOR_VERSION) + "." + std::to_string(CUB_MINOR_VERSION) + "." +
                    std::to_string(CUB_SUBMINOR_VERSION) + ", " + state;
  subject.make = [](Memory /*memory*/, const Config& config) { return std::make_unique<CubAllocator>(config); };
  return subject;
}

}  // namespace

#ifdef SUBJECT_CUB_PATCHED
Subject CubPatched() {
  Subject subject = DescribeCub("cub-patched", "with the patch that holds its mutex through the record");
  subject.unavailable = kWhyCubIsNotPatched;
  return subject;
}
#else
Subject Cub() { return DescribeCub("cub", "unmodified"); }
#endif

}  // namespace subjects
