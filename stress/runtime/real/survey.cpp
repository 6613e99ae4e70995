#include "stress/runtime/real/survey.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <cstdlib>
#include <filesystem>
#include <string_view>

#include "stress/runtime/real/driver.hpp"

namespace harness {
namespace {

[[noreturn]] void ThrowDriverFailure(std::string_view cause) {
  throw EnvironmentError(fmt::format("the CUDA driver is installed but fails to start: {}", cause));
}

bool DriverIsInstalled() {
  if (dlopen("libcuda.so.1", RTLD_NOW) != nullptr) return true;
  const std::string cause = dlerror();  // NOLINT(concurrency-mt-unsafe)
  if (cause.rfind("libcuda.so.1: cannot open shared object file: No such file", 0) == 0) return false;
  ThrowDriverFailure(cause);
}

/// A GPU that has fallen off the bus gives the same error as a hidden one, so only this tells them apart.
bool UserHidEveryGpu() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");  // NOLINT(concurrency-mt-unsafe)
  return visible != nullptr && (*visible == '\0' || *visible == '-');
}

/// The runtime would report most of the driver's errors as one of its own, so the driver is asked directly.
CUresult InitDriver() {
  const auto init = reinterpret_cast<decltype(&cuInit)>(FindDriverSymbol("cuInit"));
  if (init == nullptr) ThrowDriverFailure("libcuda.so.1 lacks cuInit");
  return init(0);
}

std::string DescribeInitFailure(CUresult result) {
  const auto describe = reinterpret_cast<decltype(&cuGetErrorString)>(FindDriverSymbol("cuGetErrorString"));
  const char* text = nullptr;
  const bool known = describe != nullptr && describe(result, &text) == CUDA_SUCCESS;
  return fmt::format("cuInit gave error {}, {}", static_cast<int>(result), known ? text : "which has no description");
}

/// The driver's API has no call for its release, but libcuda.so.1 is a link to libcuda.so.580.65.06.
std::string DriverRelease() {
  constexpr std::string_view kStem = "libcuda.so.";
  Dl_info library{};
  if (dladdr(FindDriverSymbol("cuInit"), &library) == 0) return "";
  std::error_code ignored;
  const std::string name = std::filesystem::canonical(library.dli_fname, ignored).filename().string();
  const bool has_release = name.rfind(kStem, 0) == 0 && name.find('.', kStem.size() + 2) != std::string::npos;
  return has_release ? name.substr(kStem.size()) : "";
}

void RequireOfDriver(cudaError_t error) {
  if (error != cudaSuccess) ThrowDriverFailure(cudaGetErrorString(error));
}

GpuIdentity IdentifyGpu(int device) {
  cudaDeviceProp properties{};
  RequireOfDriver(cudaGetDeviceProperties(&properties, device));
  std::string uuid = "GPU";
  for (std::size_t i = 0; i < sizeof(properties.uuid.bytes); ++i) {
    const bool starts_group = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);
    uuid += fmt::format("{}{:02x}", starts_group ? "-" : "", static_cast<unsigned char>(properties.uuid.bytes[i]));
  }
  return {properties.name, uuid};
}

}  // namespace

GpuSurvey SurveyGpus() {
  // Covers kernels that PreloadKernels does not know: the program's and the driver's.
  setenv("CUDA_MODULE_LOADING", "EAGER", /*replace=*/0);

  if (!DriverIsInstalled()) return {0, {}, "no CUDA driver is installed", true};
  const CUresult result = InitDriver();
  if (result == CUDA_ERROR_STUB_LIBRARY) return {0, {}, "the CUDA driver is the toolkit's stub", true};
  if (result == CUDA_ERROR_NO_DEVICE) return {0, {}, DescribeInitFailure(result), UserHidEveryGpu()};
  if (result != CUDA_SUCCESS) ThrowDriverFailure(DescribeInitFailure(result));

  GpuSurvey survey;
  int cuda = 0;
  RequireOfDriver(__real_cudaGetDeviceCount(&survey.count));
  RequireOfDriver(cudaDriverGetVersion(&cuda));
  survey.hardware = {DriverRelease(), fmt::format("{}.{}", cuda / 1000, cuda % 1000 / 10), {}};
  for (int device = 0; device < survey.count; ++device) survey.hardware.gpus.push_back(IdentifyGpu(device));
  return survey;
}

}  // namespace harness
