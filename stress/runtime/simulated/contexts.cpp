// The lives of the machine's contexts, and each thread's stack of them.
#include <algorithm>
#include <iterator>
#include <utility>

#include "stress/runtime/simulated/machine.hpp"

namespace harness::simulated {
namespace {

template <typename Map, typename Predicate>
void EraseValuesIf(Map& map, Predicate predicate) {
  for (auto entry = map.begin(); entry != map.end();) {
    entry = predicate(entry->second) ? map.erase(entry) : std::next(entry);
  }
}

}  // namespace

Context& Machine::NewContext(int device, Context* owner) {
  Context& context = contexts_.emplace_back();
  context.handle = NewHandle<CUcontext>();
  context.device = device;
  context.owner = owner != nullptr ? owner : &context;
  Start(context);
  return context;
}

Context& Machine::Primary(int device) {
  RefuseUnless(device >= 0 && static_cast<std::size_t>(device) < faults_.size(), cudaErrorInvalidDevice);
  return contexts_[static_cast<std::size_t>(device)];
}

Context& Machine::FindContext(CUcontext handle) {
  RefuseUnless(handle != nullptr);
  const auto found =
      std::find_if(contexts_.begin(), contexts_.end(), [&](const Context& each) { return each.handle == handle; });
  const std::vector<Context*>& stack = ThisThread().contexts;
  const bool safe = found != contexts_.end() && (found->IsActive() || IsPrimary(*found) ||
                                                 std::find(stack.begin(), stack.end(), &*found) != stack.end());
  if (!safe) Crash("a destroyed context", handle, cudaErrorContextIsDestroyed);
  return *found;
}

Context& Machine::Current() {
  RefuseUnless(!ThisThread().contexts.empty(), cudaErrorDeviceUninitialized);
  Context& context = *ThisThread().contexts.back();
  RefuseUnless(context.IsActive(), cudaErrorContextIsDestroyed);
  return context;
}

void Machine::Start(Context& context) {
  if (context.IsActive()) return;
  RefuseUnless(FaultOf(context) == cudaSuccess, cudaErrorDevicesUnavailable);
  RefuseUnless(!TopologyOf(context.device).is_taken, cudaErrorDevicesUnavailable);
  context.legacy = NewStream(context, /*blocking=*/false);
  context.legacy->legacy = true;
}

Context& Machine::StartForRuntime(int device) {
  Context& primary = Primary(device);
  Start(primary);
  primary.used_by_runtime = true;
  return primary;
}

void Machine::Bind() {
  ThreadContext& thread = ThisThread();
  if (thread.contexts.empty()) {
    // The runtime tries the devices in turn until one works.
    int device = thread.chosen_device;
    while (TopologyOf(device).is_taken && static_cast<std::size_t>(device) + 1 < topology_.size()) ++device;
    thread.contexts.push_back(&StartForRuntime(device));
  } else if (IsPrimary(*thread.contexts.back())) {
    StartForRuntime(thread.Device());
  } else {
    RefuseUnless(thread.contexts.back()->IsActive(), cudaErrorDeviceUninitialized);
  }
}

void Machine::GiveToAnotherProcess(int device) {
  Stop(Primary(device));
  TopologyOf(device).is_taken = true;
}

void Machine::Stop(Context& context) {
  for (auto entry = captures_.begin(); entry != captures_.end();) {
    Capture& capture = entry++->second;
    if (context.Includes(capture.streams.front()->Home())) DropCapture(capture);
  }
  EraseValuesIf(events_, [&](const Event& event) { return event.context == &context; });
  // A green context leaves all else to its primary.
  if (!context.IsGreen()) {
    for (const Point& end : BusyEndsIn(context)) scheduler_.Abandon(end.queue);
    for (const auto& [handle, stream] : streams_) {
      if (context.Includes(stream->Home())) unused_stream_handles_.push_back(handle);
    }
    EraseValuesIf(streams_, [&](const StreamPtr& stream) { return context.Includes(stream->Home()); });
    EraseValuesIf(graphs_, [&](const Graph& graph) { return context.Includes(*graph.context); });
    EraseValuesIf(executables_, [&](const Graph& graph) { return context.Includes(*graph.context); });
    heap_.ReleaseAll(context);
  }
  context.legacy = nullptr;
  context.blocking_upstream = 0;
  context.used_by_runtime = false;
}

std::vector<Point> Machine::BusyEndsIn(const Context& context) const {
  return scheduler_.BusyEnds([&](const Queue& queue) { return context.Includes(*queue.context); });
}

void Machine::WaitFor(const Context& context) {
  for (const Point& end : BusyEndsIn(context)) scheduler_.Wait(end);
}

CUcontext Machine::CreateContext(ContextKind kind, int device) {
  RequireHealthy(Primary(device));
  return NewContext(device, kind == ContextKind::kGreen ? &StartForRuntime(device) : nullptr).handle;
}

void Machine::DestroyContext(CUcontext handle) {
  Context& context = FindContext(handle);
  if (!context.IsGreen()) WaitFor(context);
  Stop(context);
}

}  // namespace harness::simulated
