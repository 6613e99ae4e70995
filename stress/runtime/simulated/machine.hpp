// The model of the driver. Every method runs in a Scheduler::Session, whose lock guards every field, and may throw a
// Refusal.
#pragma once

#include <cstdint>
#include <deque>
#include <initializer_list>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "stress/runtime/contexts.hpp"
#include "stress/runtime/kernel.hpp"
#include "stress/runtime/mapping.hpp"
#include "stress/runtime/simulated/address_space.hpp"
#include "stress/runtime/simulated/heap.hpp"
#include "stress/runtime/simulated/objects.hpp"
#include "stress/runtime/simulated/scheduler.hpp"

namespace harness::simulated {

class Machine {
 public:
  Machine(Scheduler& scheduler, int devices);

#define HARNESS_CALL(name, suffix, parameters, arguments) cudaError_t name parameters;
#include "stress/runtime/calls.def"
#define HARNESS_DRIVER_CALL(name, suffix, first, last, parameters, arguments) CUresult Cu##name parameters;
#include "stress/runtime/driver_calls.def"

  /// Leaves an active context current, as the runtime does ahead of most calls.
  void Bind();
  CUcontext CreateContext(ContextKind kind, int device);
  void DestroyContext(CUcontext handle);
  cudaError_t Launch(cudaStream_t stream, const Kernel& kernel);
  /// Holds the stream until the returned queue is abandoned.
  QueuePtr CloseGate(cudaStream_t stream);

  void SetDeviceBytes(std::size_t bytes) { heap_.SetDeviceBytes(bytes); }
  void SetNumaNode(int device, int node);
  void SetPeerAccess(int device, int owner, bool capable);
  void GiveToAnotherProcess(int device);
  void DenyConcurrentManagedAccess(int device) { TopologyOf(device).has_concurrent_managed_access = false; }
  std::optional<MappedPage> PageAt(const void* address);

  /// Names the call in progress, for violations.
  void SetCall(std::string_view call) { call_ = call; }
  std::vector<std::string> TakeViolations();

 private:
  /// A range that work will touch, and the allocation that it lay in when the work was issued.
  struct Access {
    const void* pointer = nullptr;
    const Block* block = nullptr;  // Null for pageable memory and mapped pages.
    std::uint64_t serial = 0;      // The block's. None of the pages is newer.
    std::size_t mapped_bytes = 0;  // The length of a range that lies in pages.

    [[nodiscard]] bool IsPageable() const { return serial == 0; }
  };

  /// Where a device stands in the machine.
  struct Topology {
    int numa_node = 0;
    DeviceSet cut_off_from = {};  // The devices whose memory it cannot reach.
    bool is_taken = false;        // By another process, in exclusive mode.
    bool has_concurrent_managed_access = true;
  };

  // devices.cpp
  cudaError_t& FaultOf(const Context& context) { return faults_[static_cast<std::size_t>(context.device)]; }
  void RequireHealthy(const Context& context);
  void Fault(const Context& context);
  void Report(std::string violation);
  [[noreturn]] void Crash(std::string_view what, const void* address, cudaError_t error);

  // contexts.cpp
  Context& NewContext(int device, Context* owner);
  Context& Primary(int device);
  bool IsPrimary(const Context& context) { return &context == &Primary(context.device); }
  Context& FindContext(CUcontext handle);
  /// Refuses unless the thread has a context and it is active.
  Context& Current();
  void Start(Context& context);
  Context& StartForRuntime(int device);
  /// Ends the context's life, and that of all that is its own.
  void Stop(Context& context);
  [[nodiscard]] std::vector<Point> BusyEndsIn(const Context& context) const;
  void WaitFor(const Context& context);

  // memory.cpp
  cudaError_t AllocateBlock(void** pointer, std::size_t bytes, cudaMemoryType type);
  cudaError_t ReleaseBlock(void* pointer, bool pinned);

  // virtual_memory.cpp
  Topology& TopologyOf(int device);
  bool CanReach(int device, int owner);
  void CheckLocation(const CUmemLocation& location);
  void CheckGrant(const CUmemAccessDesc& grant, const Page& page);

  // streams.cpp
  StreamPtr NewStream(Context& context, bool blocking);
  StreamPtr FindStream(cudaStream_t handle);
  /// As FindStream, for the calls that a capture can get in the way of.
  StreamPtr UseStream(cudaStream_t handle);
  Event& FindEvent(cudaEvent_t handle);
  void OrderWithLegacy(const Stream& stream);
  /// Begins a piece of work, which in a capture is a node.
  void Issue(Stream& stream, Step step);
  /// Adds a step to the piece of work that was just begun.
  void Continue(Stream& stream, Step step);
  Point ObservableEnd(cudaStream_t handle);
  Point ObservablePoint(cudaEvent_t handle);
  cudaError_t Query(const Point& point);
  cudaError_t Synchronize(const Point& point);

  // capture.cpp
  /// Invalidates the captures that match and, if there were any, refuses with `error`.
  void RefuseCaptures(cudaError_t error, const std::function<bool(const Capture&)>& matches);
  void RefuseIfCaptureForbids();
  void RefuseIfCapturing(const Stream& stream);
  [[noreturn]] static void Invalidate(Capture& capture, cudaError_t error);
  static bool BlocksLegacy(const Capture& capture, const Context& context);
  void WaitInCapture(const StreamPtr& stream, const Event& event);
  /// Captures into `body`, or into a new graph if that is null.
  void BeginCapture(cudaStream_t stream, cudaGraph_t body, cudaStreamCaptureMode mode);
  void DropCapture(Capture& capture);

  // graphs.cpp
  Graph& FindGraph(cudaGraph_t handle);
  /// For a call that CUDA does not let overlap another on that graph. With lag, both let go of the lock.
  void CheckForOverlap(cudaGraph_t handle);
  Graph& UseGraph(cudaGraph_t handle);
  void IssueNodes(const std::vector<Node>& nodes, const StreamPtr& stream);
  UserObject& FindUserObject(cudaUserObject_t handle, unsigned count);

  // conditionals.cpp
  /// A copy that needs none of its bodies' graphs, and holds their user objects too.
  Graph WithBodies(const Graph& graph);
  void EraseWithBodies(cudaGraph_t handle);

  // launches.cpp
  Access ResolveInBlock(const void* pointer, std::size_t bytes, cudaError_t error);
  Access ResolveInPages(const void* pointer, std::size_t bytes, cudaError_t error,
                        const std::function<bool(const Mapping&)>& admits);
  Access ResolveForCopy(const void* pointer, std::size_t bytes, const Context& context, bool may_be_pageable);
  Access ResolveForKernel(const void* pointer, std::size_t bytes, const Context& context);
  bool IsReleased(const Access& access);
  bool StillAllocated(std::initializer_list<Access> accesses);

  template <typename Handle>
  Handle NewHandle() {
    constexpr std::uintptr_t kFirst = 0x5100'0000;
    return reinterpret_cast<Handle>(kFirst + 16 * ++handles_made_);
  }

  Scheduler& scheduler_;
  Heap heap_;
  AddressSpace address_space_{heap_};
  std::vector<Topology> topology_;   // By device.
  std::vector<cudaError_t> faults_;  // By device. Nothing cures one.
  std::deque<Context> contexts_;     // First the primary ones, by device.
  std::uintptr_t handles_made_ = 0;
  std::unordered_map<cudaStream_t, StreamPtr> streams_;
  std::vector<cudaStream_t> unused_stream_handles_;
  std::unordered_map<cudaEvent_t, Event> events_;
  std::uint64_t captures_begun_ = 0;
  std::map<std::uint64_t, Capture> captures_;  // By id.
  std::unordered_map<cudaGraph_t, Graph> graphs_;
  std::multiset<cudaGraph_t> graphs_in_calls_;
  std::unordered_map<cudaGraphExec_t, Graph> executables_;
  std::unordered_map<cudaUserObject_t, UserObject> user_objects_;
  std::string_view call_;
  std::vector<std::string> violations_;
};

}  // namespace harness::simulated
