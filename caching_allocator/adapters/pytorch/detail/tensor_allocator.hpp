// PyTorch's interface to an allocator of CUDA memory, served by a CachingDeviceAllocator.
#pragma once

#include <c10/core/impl/GPUTrace.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/util/env.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "../../../device_allocator.hpp"
#include "../../../errors.hpp"
#include "capture_windows.hpp"
#include "graph_pools.hpp"
#include "ledger.hpp"
#include "limits.hpp"
#include "reclaimer.hpp"
#include "refusals.hpp"
#include "sharing.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail::pytorch {

class TensorAllocator final : public theirs::CUDAAllocator {
 public:
  using DeviceIndex = c10::DeviceIndex;
  using PoolId = c10::MempoolId_t;

  // Never destroyed: the interpreter frees tensors until the very end. Making it does not start CUDA.
  static TensorAllocator& Instance() {
    static auto* const instance = new TensorAllocator;
    return *instance;
  }

  [[nodiscard]] const CachingDeviceAllocator& Engine() const { return engine_; }

  std::string name() override { return "caching_allocator"; }
  bool initialized() override { return is_initialized_.load(); }

  void init(int device_count) override {
    const double fraction = theirs::CUDAAllocatorConfig::per_process_memory_fraction();
    for (DeviceIndex device = 0; fraction < 1 && device < device_count; ++device) limits_.SetFraction(device, fraction);
    is_initialized_.store(true);
  }

  // --- Blocks. One of no bytes is the null pointer.

  c10::DataPtr allocate(std::size_t bytes) override {
    const DeviceIndex device = c10::cuda::current_device();
    if (bytes == 0) return {nullptr, nullptr, Delete, CudaDevice(device)};
    const auto [pointer, set] = Allocate(device, bytes, c10::cuda::getCurrentCUDAStream(device));
    if (Usually(set == GraphPools::kNoSet)) return {pointer, pointer, Delete, CudaDevice(device)};
    c10::DataPtr data(pointer, pointer, DeleteFromPool, CudaDevice(device));
    pools_.AddTensor(pointer, set);
    return data;
  }

  void* raw_alloc(std::size_t bytes) override {
    return raw_alloc_with_stream(bytes, c10::cuda::getCurrentCUDAStream());
  }

  void* raw_alloc_with_stream(std::size_t bytes, cudaStream_t stream) override {
    return bytes != 0 ? Allocate(c10::cuda::current_device(), bytes, stream).pointer : nullptr;
  }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return Delete; }

  void raw_delete(void* pointer) override {
    const cudaError_t error = Free(pointer);
    TORCH_CHECK(error != cudaErrorInvalidValue, "caching_allocator: invalid device pointer: ", pointer);
  }

  using CUDAAllocator::recordStream;
  void recordStream(const c10::DataPtr& data, c10::cuda::CUDAStream stream) override {
    // A default stream's handle names that of the current device.
    c10::cuda::OptionalCUDAGuard guard;
    if (IsDefaultStream(Explicit(stream))) guard.set_index(stream.device_index());
    const cudaError_t error = engine_.RecordStream(data.get(), stream);
    // A tensor may wrap memory that is not ours. PyTorch's own allocator ignores those too.
    if (error != cudaErrorInvalidValue) C10_CUDA_CHECK(error);
  }

  void emptyCache(PoolId /*pool*/) override { reclaimer_->EmptyCache(); }

  // --- Copies.

  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    C10_CUDA_CHECK(cudaMemcpy(to, from, bytes, cudaMemcpyDeviceToDevice));
  }

  // Mapped pages are open to every peer from the start, but segments need this.
  void enablePeerAccess(DeviceIndex device, DeviceIndex owner) override {
    const c10::cuda::CUDAGuard guard(device);
    const cudaError_t error = cudaDeviceEnablePeerAccess(owner, 0);
    ClearLastError(error);
    if (error != cudaErrorPeerAccessAlreadyEnabled) C10_CUDA_CHECK(error);
  }

  cudaError_t memcpyAsync(void* to, int to_device, const void* from, int from_device, std::size_t bytes,
                          cudaStream_t stream, bool has_peer_access) override {
    return has_peer_access || to_device == from_device
               ? cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream)
               : cudaMemcpyPeerAsync(to, to_device, from, from_device, bytes, stream);
  }

  // --- Statistics and limits.

  theirs::DeviceStats getDeviceStats(DeviceIndex device) override {
    return ledger_->Read(Checked(device), Retries(device));
  }
  void resetAccumulatedStats(DeviceIndex device) override {
    ledger_->ResetAccumulated(Checked(device), Retries(device));
  }
  void resetPeakStats(DeviceIndex device) override { ledger_->ResetPeaks(Checked(device)); }

  double getMemoryFraction(DeviceIndex device) override { return limits_.Fraction(Checked(device)); }
  void setMemoryFraction(double fraction, DeviceIndex device) override {
    if (limits_.SetFraction(Checked(device), fraction)) reclaimer_->EmptyCache();
  }

  // cuDNN's search tries no algorithm whose workspace is larger.
  void cacheInfo(DeviceIndex device, std::size_t* largest) override { *largest = limits_.Room(Checked(device)); }

  void attachOutOfMemoryObserver(theirs::OutOfMemoryObserver observer) override {
    limits_.AddListener(std::move(observer));
  }

  // --- Graphs.

  void beginAllocateToPool(DeviceIndex device, PoolId pool, GraphPools::Filter filter) override {
    pools_.Begin({Checked(device), pool}, std::move(filter));
    windows_.Open({device, pool});
  }
  void endAllocateToPool(DeviceIndex device, PoolId pool) override {
    windows_.Close({device, pool});
    pools_.End({device, pool});
  }
  void releasePool(DeviceIndex device, PoolId pool) override { pools_.Release({device, pool}); }

  // --- Other processes.

  theirs::ShareableHandle shareIpcHandle(void* pointer) override { return sharing_.Send(pointer); }
  std::shared_ptr<void> getIpcDevPtr(std::string handle) override { return sharing_.Receive(std::move(handle)); }

  void* getBaseAllocation(void* pointer, std::size_t* bytes) override {
    const auto [start, size] = sharing_.SegmentAround(pointer);
    if (bytes != nullptr) *bytes = size;
    return start;
  }

  // --- What only PyTorch's own allocator can do. Switching one of these off succeeds.

  [[nodiscard]] bool isEnabled() const override { return true; }
  void enable(bool is_on) override {
    if (!is_on) Refuse("switching its cache off while it runs", "Set CACHING_ALLOCATOR_NO_CACHE=1.");
  }

  bool isHistoryEnabled() override { return false; }
  void recordHistory(bool is_on, theirs::CreateContextFn, std::size_t, theirs::RecordContext, bool,
                     const std::vector<std::string>&) override {
    if (is_on) RefuseHistory();
  }
  theirs::SnapshotInfo snapshot(PoolId, bool) override { RefuseHistory(); }

  void attachAllocatorTraceTracker(theirs::AllocatorTraceTracker) override {
    Refuse("trackers of its segments", "Unset TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK, if NCCL asked for one.");
  }
  std::vector<theirs::StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex) override {
    Refuse("expandable segments", "Its own heap grows page by page.");
  }

  void createOrIncrefPool(DeviceIndex, PoolId, std::shared_ptr<CUDAAllocator>) override { RefuseMemPool(); }
  int getPoolUseCount(DeviceIndex, PoolId) override { RefuseMemPool(); }
  void setUseOnOOM(DeviceIndex, PoolId, bool) override { RefuseMemPool(); }
  void setNoSplit(DeviceIndex, PoolId) override { RefuseMemPool(); }

  std::shared_ptr<theirs::AllocatorState> getCheckpointState(DeviceIndex, PoolId) override { RefuseGraphTrees(); }
  theirs::CheckpointDelta setCheckpointPoolState(DeviceIndex, std::shared_ptr<theirs::AllocatorState>) override {
    RefuseGraphTrees();
  }
  bool checkPoolLiveAllocations(DeviceIndex, PoolId, const std::unordered_set<void*>&) override { RefuseGraphTrees(); }

 private:
  struct Allocation {
    void* pointer;
    std::uint64_t set;
  };

  // C10_CUDA_CHECK starts the driver even after a success, and a child that was forked then could not use CUDA.
  TensorAllocator() {
    Check(engine_.AddObserver(ledger_), "count memory");
    Check(engine_.AddObserver(reclaimer_), "watch for a lack of memory");
  }

  static Options ChooseOptions() {
    Options options = HeapOptions();
    // An event at each tensor's free would slow a training step. PyTorch's own allocator keeps all for its stream.
    options.shared_event_bytes = std::size_t{1} << 30U;
    options.no_cache = c10::utils::check_env("PYTORCH_NO_CUDA_MEMORY_CACHING").value_or(false);
    return options;
  }

  static DeviceIndex Checked(DeviceIndex device) {
    TORCH_CHECK(device >= 0 && device < c10::cuda::device_count(), "caching_allocator: there is no device ",
                int{device});
    return device;
  }

  [[nodiscard]] std::uint64_t Retries(DeviceIndex device) const {
    return TallyOf(engine_, device).out_of_memory_retries;
  }

  Allocation Allocate(DeviceIndex device, std::size_t bytes, cudaStream_t stream) {
    GiveThreadAContext(device);
    windows_.CloseFailed();
    const std::uint64_t set = pools_.Join(stream);
    void* pointer = nullptr;
    const cudaError_t error = engine_.DeviceAllocate(device, &pointer, bytes, stream);
    if (Rarely(error != cudaSuccess)) Throw(error, device, bytes);
    ledger_->CountAllocation(pointer);
    if (const auto* sanitizer = c10::impl::GPUTrace::get_trace()) {
      (*sanitizer)->trace_gpu_memory_allocation(c10::kCUDA, reinterpret_cast<std::uintptr_t>(pointer));
    }
    return {pointer, set};
  }

  [[gnu::noinline, gnu::cold]] void Throw(cudaError_t error, DeviceIndex device, std::size_t bytes) {
    ClearLastError(error);  // PyTorch would blame it on the next launch.
    if (error != cudaErrorMemoryAllocation) C10_CUDA_CHECK(error);
    ledger_->CountOutOfMemory(device, bytes);
    limits_.ThrowOutOfMemory(device, bytes);
  }

  // Programs make a tensor before they call the driver, because cudaMalloc gives the thread a context. The engine
  // leaves a thread as it was, and is slower on one that has none.
  static void GiveThreadAContext(DeviceIndex device) {
    thread_local bool has_context = false;
    if (Usually(has_context)) return;
    if (!IsAnyContextCurrent()) C10_CUDA_CHECK(c10::cuda::SetDevice(device, /*force=*/true));
    has_context = true;
  }

  // Destructors call this, also in a forked child and after CUDA has shut down, so a failure has nowhere to go.
  // The engine never reuses such a block.
  cudaError_t Free(void* pointer) {
    if (const auto* sanitizer = c10::impl::GPUTrace::get_trace(); sanitizer != nullptr && pointer != nullptr) {
      (*sanitizer)->trace_gpu_memory_deallocation(c10::kCUDA, reinterpret_cast<std::uintptr_t>(pointer));
    }
    return windows_.Free(pointer);
  }

  static void Delete(void* pointer) { (void)Instance().Free(pointer); }

  static void DeleteFromPool(void* pointer) {
    TensorAllocator& self = Instance();
    if (self.pools_.RemoveTensor(pointer)) {
      self.pools_.JoinBeforeFree();
    } else {
      // It has outlived its pool, and is still owed the wait for the device.
      ClearLastError(PoolOf(self.engine_)->DrainContextsOfBlock(pointer));
    }
    Delete(pointer);
  }

  CachingDeviceAllocator engine_{ChooseOptions()};
  const std::shared_ptr<Ledger> ledger_ = std::make_shared<Ledger>(engine_);
  Limits limits_{engine_};
  GraphPools pools_{engine_};
  CaptureWindows windows_{engine_, *ledger_};
  const std::shared_ptr<Reclaimer> reclaimer_ = std::make_shared<Reclaimer>(engine_, pools_, windows_);
  Sharing sharing_{engine_, *theirs::get()};
  std::atomic<bool> is_initialized_{false};
};

}  // namespace detail::pytorch
CACHING_ALLOCATOR_END_NAMESPACE
