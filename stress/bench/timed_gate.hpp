#pragma once

#include <future>

#include "stress/bench/clock.hpp"
#include "stress/runtime/work.hpp"

namespace bench {

/// A gate that opens by itself after `limit`, so that whoever waits for its stream is not stuck for ever.
class TimedGate {
 public:
  TimedGate(cudaStream_t stream, Seconds limit)
      : gate_(stream), opener_(std::async(std::launch::async, [this, limit, ended = ended_.get_future()] {
          ended.wait_for(limit);
          gate_.Open();
        })) {}
  ~TimedGate() { ended_.set_value(); }
  TimedGate(const TimedGate&) = delete;
  TimedGate& operator=(const TimedGate&) = delete;

 private:
  harness::Gate gate_;
  std::promise<void> ended_;
  std::future<void> opener_;  // Last, so that it is waited for first.
};

}  // namespace bench
