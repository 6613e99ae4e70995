// PyTorch's pools of graph memory. Each is one of the engine's sets of graphs.
//
// A set keeps its memory until the graphs that joined it have ended. PyTorch promises more. A graph may use the pool's
// memory although it allocated nothing, and so never joined. And memory leaves a pool only after a wait for the device,
// so programs read a graph's output on any stream, with no record_stream. So each set also has an empty graph of ours,
// its anchor, which ends only after such a wait.
#pragma once

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <iterator>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "../../../allocator_base.hpp"
#include "../../../detail/base/lifetimes.hpp"
#include "../../../detail/gpu/graph_handle.hpp"
#include "refusals.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail::pytorch {

class Anchor {
 public:
  Anchor(AllocatorBase& allocator, c10::DeviceIndex device, std::uint64_t set) {
    const c10::cuda::CUDAGuard guard(device);
    const c10::cuda::CUDAStreamCaptureModeGuard sparing_captures(cudaStreamCaptureModeRelaxed);
    cudaStream_t stream = nullptr;
    C10_CUDA_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    const auto destroy = c10::make_scope_exit([stream] { ClearLastError(cudaStreamDestroy(stream)); });
    C10_CUDA_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
    cudaError_t error = allocator.JoinGraphSet(stream, set);
    cudaGraph_t graph = nullptr;
    KeepFirstError(error, cudaStreamEndCapture(stream, &graph));
    graph_.reset(graph);
    C10_CUDA_CHECK(error);

    auto witness = std::make_unique<std::shared_ptr<char>>(std::make_shared<char>());
    witness_ = *witness;
    C10_CUDA_CHECK(GiveToGraph(std::move(witness), stream, graph));
  }

  void Drop() { graph_.reset(); }
  // CUDA tells the engine of that a little after Drop, on a thread of its own.
  [[nodiscard]] bool HasEnded() const { return witness_.expired(); }

 private:
  struct Destroy {
    void operator()(cudaGraph_t graph) const {
      ClearLastError(InRelaxedCaptureMode([graph] { return cudaGraphDestroy(graph); }));
    }
  };

  std::unique_ptr<CUgraph_st, Destroy> graph_;
  std::weak_ptr<char> witness_;  // The graph owns it.
};

class GraphPools {
 public:
  using Key = std::pair<c10::DeviceIndex, c10::MempoolId_t>;
  // Whether an allocation on this stream belongs in the pool.
  using Filter = std::function<bool(cudaStream_t)>;
  static constexpr std::uint64_t kNoSet = 0;

  explicit GraphPools(AllocatorBase& allocator) : allocator_(allocator) {}

  // PyTorch calls this before the capture begins, so the graph can join its set only at an allocation.
  void Begin(const Key& key, Filter filter) {
    // A graph's filter accepts only the streams in its capture. Others accept a thread, or the current stream.
    cudaStream_t current = c10::cuda::getCurrentCUDAStream(key.first);
    if (!IsCapturing(Explicit(current)) && filter(current)) RefuseGraphTrees();

    PoolOf(allocator_)->KeepCodeLoaded();  // Or JoinGraphSet would take the dynamic loader's lock under ours.
    fork_guard_.Enter();
    const std::scoped_lock lock(mutex_);
    TORCH_CHECK(FindCapture(key) == captures_.end(),
                "caching_allocator: another capture in this pool is under way, or has failed");
    auto pool = pools_.find(key);
    if (pool == pools_.end()) {
      const std::uint64_t set = ++sets_;
      pool = pools_.emplace(key, Pool{set, Anchor(allocator_, key.first, set)}).first;
    }
    captures_.push_back({key, pool->second.set, std::move(filter)});
    ++pool->second.graphs;
    has_captures_.store(true);
  }

  void End(const Key& key) {
    const std::scoped_lock lock(mutex_);
    const auto capture = FindCapture(key);
    TORCH_CHECK(capture != captures_.end(), "caching_allocator: no capture in this pool is under way");
    captures_.erase(capture);
    has_captures_.store(!captures_.empty());
  }

  // Once for each Begin. It makes no CUDA call, since a graph's destructor may run at any time.
  void Release(const Key& key) {
    if (fork_guard_.IsInherited()) return;
    const std::scoped_lock lock(mutex_);
    const auto pool = pools_.find(key);
    TORCH_CHECK(pool != pools_.end() && pool->second.graphs > 0, "caching_allocator: no graph uses this pool");
    --pool->second.graphs;
  }

  // Before an allocation. If the stream is capturing for a pool, this puts its graph in the set, and gives that.
  std::uint64_t Join(cudaStream_t stream) { return Rarely(has_captures_.load()) ? JoinIfCapturing(stream) : kNoSet; }

  // A capture may begin by freeing an earlier graph's tensor. If it has not joined by then, that is not reused.
  void JoinBeforeFree() noexcept try {
    if (has_captures_.load()) JoinIfCapturing(c10::cuda::getCurrentCUDAStream());
  } catch (const std::exception&) {
    return;
  }

  void AddTensor(void* pointer, std::uint64_t set) {
    const std::scoped_lock lock(mutex_);
    tensors_[pointer] = set;
  }

  // False if the tensor has outlived its pool.
  bool RemoveTensor(void* pointer) {
    if (fork_guard_.IsInherited()) return false;
    const std::scoped_lock lock(mutex_);
    return tensors_.erase(pointer) != 0;
  }

  // Ends the device's pools that have no graph. The caller waits for the device before it drops their anchors.
  // Live tensors do not keep a pool: a cuBLAS workspace that was made in a capture lasts as long as the process.
  std::vector<Anchor> TakeUnused(c10::DeviceIndex device) {
    std::vector<Anchor> anchors;
    std::vector<std::uint64_t> sets;
    const std::scoped_lock lock(mutex_);
    anchors.reserve(pools_.size());
    sets.reserve(pools_.size());
    EraseIf(pools_, [&](const Key& key, Pool& pool) {
      if (key.first != device || pool.graphs > 0) return false;
      anchors.push_back(std::move(pool.anchor));
      sets.push_back(pool.set);
      return true;
    });
    if (sets.empty()) return anchors;
    std::sort(sets.begin(), sets.end());
    EraseIf(tensors_, [&sets](void*, std::uint64_t set) { return std::binary_search(sets.begin(), sets.end(), set); });
    return anchors;
  }

 private:
  struct Pool {
    std::uint64_t set;
    Anchor anchor;
    int graphs = 0;
  };

  struct Capture {
    Key key;
    std::uint64_t set;
    Filter filter;
  };

  template <typename Map, typename Predicate>
  static void EraseIf(Map& map, Predicate predicate) {
    for (auto entry = map.begin(); entry != map.end();) {
      entry = predicate(entry->first, entry->second) ? map.erase(entry) : std::next(entry);
    }
  }

  [[gnu::noinline]] std::uint64_t JoinIfCapturing(cudaStream_t stream) {
    if (!IsCapturing(Explicit(stream))) return kNoSet;
    const std::scoped_lock lock(mutex_);
    // The newest first: PyTorch never ends a capture that has failed, and its filter may outlive its graph.
    const auto accepts = [stream](const Capture& each) { return each.filter(stream); };
    const auto capture = std::find_if(captures_.rbegin(), captures_.rend(), accepts);
    if (capture == captures_.rend()) return kNoSet;
    C10_CUDA_CHECK(allocator_.JoinGraphSet(stream, capture->set));
    return capture->set;
  }

  std::vector<Capture>::iterator FindCapture(const Key& key) {
    return std::find_if(captures_.begin(), captures_.end(), [&key](const Capture& each) { return each.key == key; });
  }

  AllocatorBase& allocator_;
  ForkGuard fork_guard_;  // A forked child drops what it has inherited without the mutex, which may be held for good.
  // It comes before the engine's mutex of captures, and is never held during a wait for the device.
  // A filter runs under it, so that End waits for the call.
  std::mutex mutex_;
  std::map<Key, Pool> pools_;                         // Guarded by mutex_, as are the next three.
  std::vector<Capture> captures_;                     // The oldest first.
  std::unordered_map<void*, std::uint64_t> tensors_;  // The set of each that was allocated in one of pools_.
  std::uint64_t sets_ = kNoSet;
  std::atomic<bool> has_captures_{false};  // Written under mutex_.
};

}  // namespace detail::pytorch
CACHING_ALLOCATOR_END_NAMESPACE
