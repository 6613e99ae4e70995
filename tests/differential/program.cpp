#include "tests/differential/program.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace differential {
namespace {

std::string StreamName(int stream) {
  if (stream == kNullStream) return "stream 0";
  if (stream == kLegacyStream) return "cudaStreamLegacy";
  return stream == kPerThreadStream ? "cudaStreamPerThread" : fmt::format("s{}", stream);
}

std::string CapName(std::size_t cap) { return cap == kNoCap ? "INVALID_SIZE" : std::to_string(cap); }

std::string DescribeAction(const Step& step) {
  const std::string stream = StreamName(step.stream);
  const std::string device = step.device_is == DeviceIs::kCurrent ? "" : fmt::format("device {}, ", step.device);
  switch (step.action) {
    case Action::kAllocate:
      return fmt::format("DeviceAllocate({}&b{}, {}, {})", device, step.block, step.bytes, stream);
    case Action::kFree:
      return fmt::format("DeviceFree({}b{})", device, step.block);
    case Action::kRepeat:
      return fmt::format("{} times, DeviceAllocate({}&b, {}, {}) and DeviceFree", kRepeats, device, step.bytes, stream);
    case Action::kFlush:
      return "FreeAllCached()";
    case Action::kSetCap:
      return fmt::format("SetMaxCachedBytes({})", CapName(step.bytes));
    case Action::kUse:
      return fmt::format("use b{} on {}", step.block, stream);
    case Action::kGate:
      return fmt::format("hold {} behind gate g{}", stream, step.gate);
    case Action::kOpen:
      return fmt::format("open g{}", step.gate);
    case Action::kOrder:
      return fmt::format("make {} wait for {}", stream, StreamName(step.earlier));
    case Action::kSynchronize:
      return fmt::format("synchronize {}", stream);
    case Action::kSynchronizeDevice:
      return "synchronize the device";
    case Action::kCreateBlocking:
      return fmt::format("create {}, blocking", stream);
    case Action::kCreateNonBlocking:
      return fmt::format("create {}, non-blocking", stream);
    case Action::kDestroy:
      return fmt::format("destroy {}", stream);
    case Action::kExit:
      break;
  }
  return "exit";
}

std::string DescribeConstructor(const Settings& settings) {
  const std::string top = settings.max_bin == kNoTopBin ? "INVALID_BIN" : std::to_string(settings.max_bin);
  const std::string arguments =
      fmt::format("{}, {}, {}, {}", settings.growth, settings.min_bin, top, CapName(settings.cap));
  return fmt::format("CachingDeviceAllocator({}){}", settings.is_default ? "" : arguments,
                     settings.per_thread_build ? ", in a build with per-thread default streams" : "");
}

}  // namespace

std::size_t BinBytes(const Settings& settings, std::size_t bytes) {
  unsigned bin = 0;
  std::size_t rounded = 1;
  for (; rounded < bytes || bin < settings.min_bin; ++bin) rounded *= settings.growth;
  return bin <= settings.max_bin ? rounded : 0;
}

std::string Describe(const Program& program) {
  const bool one_device = std::all_of(program.steps.begin(), program.steps.end(),
                                      [](const Step& step) { return step.device == 0 && CurrentDevice(step) == 0; });
  std::string text = "    " + DescribeConstructor(program.settings) + '\n';
  int line = 0;
  for (const Step& step : program.steps) {
    const std::string where = one_device ? "" : fmt::format(" on device {}", CurrentDevice(step));
    text += fmt::format("{:2}. thread {}{}: {}\n", ++line, step.thread, where, DescribeAction(step));
  }
  return text + fmt::format("{:2}. thread 0: destroy the allocator\n", ++line);
}

}  // namespace differential
