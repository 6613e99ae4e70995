// The mean and the longest time of an allocator's calls.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <string>

#include "stress/bench/results.hpp"

namespace bench {

/// The times of one kind of call. Each includes one reading of the clock.
struct CallTimes {
  double calls = 0;
  double total_us = 0;
  double longest_us = 0;

  template <typename Call>
  cudaError_t Time(Call call) {
    const Clock::time_point start = Clock::now();
    const cudaError_t error = call();
    const double microseconds = NanosecondsSince(start) / 1e3;
    *this += {1, microseconds, microseconds};
    return error;
  }

  CallTimes& operator+=(const CallTimes& other) {
    calls += other.calls;
    total_us += other.total_us;
    longest_us = std::max(longest_us, other.longest_us);
    return *this;
  }

  /// Adds the figures CALL_us and CALL_max_us, each followed by `suffix`, unless there was no call.
  void Report(const std::string& call, const std::string& suffix, Readings& readings) const {
    if (calls == 0) return;
    readings[call + "_us" + suffix] = total_us / calls;
    readings[call + "_max_us" + suffix] = longest_us;
  }
};

}  // namespace bench
