#include "stress/runtime/real/gate_flags.hpp"

#include <atomic>
#include <utility>

#include "stress/runtime/real/driver.hpp"
#include "stress/runtime/real/kernels.hpp"

namespace harness {

class GateFlags::FlagGate final : public Gate::State {
 public:
  FlagGate(std::shared_ptr<GateFlags> flags, std::size_t index, std::uint64_t ticket)
      : flags_(std::move(flags)), index_(index), ticket_(ticket) {}
  // Only the first touches the flag: after that, the context may end at any time.
  void Open() override {
    if (!opened_.exchange(true)) flags_->Open(index_, ticket_);
  }

 private:
  std::shared_ptr<GateFlags> flags_;
  std::size_t index_;
  std::uint64_t ticket_;
  std::atomic<bool> opened_{false};
};

cudaError_t GateFlags::Allocate() {
  void* memory = nullptr;
  const cudaError_t error =
      __real_cudaHostAlloc(&memory, kFlags * sizeof(std::uint64_t), cudaHostAllocPortable | cudaHostAllocMapped);
  if (error != cudaSuccess) return error;
  flags_ = static_cast<std::uint64_t*>(memory);
  for (std::size_t index = 0; index < kFlags; ++index) {
    flags_[index] = 0;
    unused_.push_back(index);
  }
  return cudaSuccess;
}

cudaError_t GateFlags::Close(cudaStream_t stream, std::shared_ptr<Gate::State>& gate) {
  std::unique_lock lock(mutex_);
  if (flags_ == nullptr) {
    if (const cudaError_t error = Allocate(); error != cudaSuccess) return error;
  }
  if (unused_.empty()) return cudaErrorLaunchOutOfResources;
  const std::size_t index = unused_.back();
  unused_.pop_back();
  const volatile std::uint64_t* flag = flags_ + index;
  const std::uint64_t ticket = *flag + 1;
  lock.unlock();  // A launch blocks when the stream's queue is full, and only Open can help then.

  gate = std::make_shared<FlagGate>(shared_from_this(), index, ticket);
  const cudaError_t error = LaunchGateKernel(stream, flag, ticket);
  if (error != cudaSuccess) gate->Open();
  return error;
}

void GateFlags::Open(std::size_t index, std::uint64_t ticket) {
  const std::scoped_lock lock(mutex_);
  if (flags_ == nullptr) return;
  flags_[index] = ticket;
  unused_.push_back(index);
}

void GateFlags::Retire() {
  const std::scoped_lock lock(mutex_);
  for (std::size_t index = 0; flags_ != nullptr && index < kFlags; ++index) flags_[index] = UINT64_MAX;
  flags_ = nullptr;
  unused_.clear();
}

void GateFlags::Forget() {
  const std::scoped_lock lock(mutex_);
  flags_ = nullptr;
}

}  // namespace harness
