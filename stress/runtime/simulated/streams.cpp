// The machine's streams and events.
#include <utility>

#include "stress/runtime/backend.hpp"
#include "stress/runtime/resource_ledger.hpp"
#include "stress/runtime/simulated/machine.hpp"

namespace harness::simulated {
namespace {

bool DetachesStreams() { return TheLedger().DriverVersion() >= kFirstToDetachStreams; }

}  // namespace

StreamPtr Machine::NewStream(Context& context, bool blocking) {
  auto stream = std::make_shared<Stream>();
  stream->queue = scheduler_.NewQueue(context, blocking);
  return stream;
}

StreamPtr Machine::FindStream(cudaStream_t handle) {
  if (!IsDefaultStream(handle)) {
    const auto found = streams_.find(handle);
    if (found == streams_.end()) Crash("a destroyed stream", handle, cudaErrorInvalidResourceHandle);
    // Only a green context leaves its streams behind.
    const cudaError_t error = DetachesStreams() ? AsRuntimeError(kStreamDetached) : cudaErrorContextIsDestroyed;
    RefuseUnless(found->second->Home().IsActive(), error);
    return found->second;
  }
  Context& context = Current();
  if (handle != cudaStreamPerThread) return context.legacy;
  RefuseUnless(!context.IsGreen(), cudaErrorInvalidResourceHandle);
  StreamPtr& own = ThisThread().per_thread_streams[&context];
  // One older than the legacy stream dates from before a reset.
  if (own == nullptr || own->queue->id < context.legacy->queue->id) own = NewStream(context, /*blocking=*/true);
  return own;
}

StreamPtr Machine::UseStream(cudaStream_t handle) {
  StreamPtr stream = FindStream(handle);
  const Context& context = stream->Home();
  RequireHealthy(context);
  if (stream->legacy) {
    RefuseCaptures(cudaErrorStreamCaptureImplicit, [&](const Capture& other) { return BlocksLegacy(other, context); });
  }
  RefuseUnless(stream->capture == nullptr || !stream->capture->invalidated, cudaErrorStreamCaptureInvalidated);
  return stream;
}

Event& Machine::FindEvent(cudaEvent_t handle) {
  RefuseUnless(handle != nullptr, cudaErrorInvalidResourceHandle);
  const auto found = events_.find(handle);
  if (found == events_.end()) Crash("a destroyed event", handle, cudaErrorInvalidResourceHandle);
  return found->second;
}

void Machine::OrderWithLegacy(const Stream& stream) {
  Context& context = stream.Home();
  if (stream.legacy) {
    const auto ordered = [&](const Queue& queue) { return queue.blocking && queue.context == &context; };
    for (const Point& end : scheduler_.BusyEnds(ordered)) scheduler_.Push(stream.queue, {end, nullptr});
    stream.queue->upstream |= context.blocking_upstream;
  } else if (stream.queue->blocking) {
    const Point end = EndOf(context.legacy->queue);
    if (!end.Reached()) scheduler_.Push(stream.queue, {end, nullptr});
    context.blocking_upstream |= stream.queue->upstream |= end.queue->upstream;
  }
}

void Machine::Issue(Stream& stream, Step step) {
  if (stream.capture != nullptr) {
    std::vector<Node>& nodes = FindGraph(stream.capture->graph).nodes;
    nodes.push_back({std::exchange(stream.dependencies, {}), {}});
    stream.dependencies.Add(NodeHandle(stream.capture->graph, nodes.size() - 1), {});
  }
  Continue(stream, std::move(step));
}

void Machine::Continue(Stream& stream, Step step) {
  if (stream.capture != nullptr) {
    FindGraph(stream.capture->graph).nodes.back().steps.push_back(std::move(step));
  } else if (FaultOf(stream.Home()) == cudaSuccess) {
    OrderWithLegacy(stream);
    scheduler_.Push(stream.queue, std::move(step));
  }
}

cudaError_t Machine::Query(const Point& point) {
  if (point.queue != nullptr) RequireHealthy(*point.queue->context);
  return Scheduler::Poll(point) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t Machine::Synchronize(const Point& point) {
  scheduler_.Wait(point);
  return Query(point);
}

cudaError_t Machine::StreamCreate(cudaStream_t* stream) { return StreamCreateWithFlags(stream, cudaStreamDefault); }

cudaError_t Machine::StreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  RefuseUnless(stream != nullptr && (flags == cudaStreamDefault || flags == cudaStreamNonBlocking));
  RequireHealthy(Current());
  // The driver reuses a handle some of the time. Doing so always is the harder case, and repeats.
  if (unused_stream_handles_.empty()) unused_stream_handles_.push_back(NewHandle<cudaStream_t>());
  *stream = unused_stream_handles_.back();
  unused_stream_handles_.pop_back();
  streams_.emplace(*stream, NewStream(Current(), flags == cudaStreamDefault));
  return cudaSuccess;
}

cudaError_t Machine::StreamDestroy(cudaStream_t stream) {
  RefuseUnless(!IsDefaultStream(stream), cudaErrorInvalidResourceHandle);
  const auto known = streams_.find(stream);
  const StreamPtr found = known != streams_.end() && DetachesStreams() ? known->second : FindStream(stream);
  RequireHealthy(found->Home());
  if (found->capture != nullptr && found->capture->streams.front() == found) DropCapture(*found->capture);
  streams_.erase(stream);
  unused_stream_handles_.push_back(stream);
  return cudaSuccess;
}

Point Machine::ObservableEnd(cudaStream_t handle) {
  const StreamPtr stream = UseStream(handle);
  RefuseIfCapturing(*stream);
  RefuseIfCaptureForbids();
  if (stream->legacy) OrderWithLegacy(*stream);
  return EndOf(stream->queue);
}

cudaError_t Machine::StreamSynchronize(cudaStream_t stream) { return Synchronize(ObservableEnd(stream)); }

cudaError_t Machine::StreamQuery(cudaStream_t stream) { return Query(ObservableEnd(stream)); }

cudaError_t Machine::StreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  RefuseUnless(flags == cudaEventWaitDefault, cudaErrorNotSupported);
  const StreamPtr waiter = UseStream(stream);
  const Event& awaited = FindEvent(event);
  if (waiter->capture != nullptr || awaited.capture_id != 0) {
    WaitInCapture(waiter, awaited);
  } else {
    Issue(*waiter, {awaited.point, nullptr});
  }
  return cudaSuccess;
}

cudaError_t Machine::StreamGetId(cudaStream_t stream, unsigned long long* id) {
  RefuseUnless(id != nullptr);
  const StreamPtr found = UseStream(stream);
  RefuseIfCapturing(*found);
  *id = found->queue->id;
  return cudaSuccess;
}

cudaError_t Machine::StreamGetFlags(cudaStream_t stream, unsigned* flags) {
  RefuseUnless(flags != nullptr);
  const bool blocking = UseStream(stream)->queue->blocking || IsDefaultStream(stream);
  *flags = blocking ? cudaStreamDefault : cudaStreamNonBlocking;
  return cudaSuccess;
}

#if CUDART_VERSION >= 12080
cudaError_t Machine::StreamGetDevice(cudaStream_t stream, int* device) {
  RefuseUnless(device != nullptr);
  const StreamPtr found = UseStream(stream);
  RefuseIfCapturing(*found);
  *device = found->Home().device;
  return cudaSuccess;
}
#endif

cudaError_t Machine::EventCreate(cudaEvent_t* event) { return EventCreateWithFlags(event, cudaEventDefault); }

cudaError_t Machine::EventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  constexpr unsigned kKnownFlags = cudaEventBlockingSync | cudaEventDisableTiming | cudaEventInterprocess;
  RefuseUnless(event != nullptr && (flags & ~kKnownFlags) == 0);
  RequireHealthy(Current());
  *event = NewHandle<cudaEvent_t>();  // Never reused, so that every use of a destroyed event is seen.
  events_[*event].context = &Current();
  return cudaSuccess;
}

cudaError_t Machine::EventRecord(cudaEvent_t event, cudaStream_t stream) {
  Event& recorded = FindEvent(event);
  const StreamPtr on = UseStream(stream);
  RefuseUnless(recorded.context->owner == on->Home().owner, cudaErrorInvalidResourceHandle);
  if (on->capture != nullptr) {
    recorded = {recorded.context, {}, on->capture->id, on->dependencies};
  } else {
    OrderWithLegacy(*on);
    recorded = {recorded.context, EndOf(on->queue), 0, {}};
  }
  return cudaSuccess;
}

Point Machine::ObservablePoint(cudaEvent_t handle) {
  const Event& event = FindEvent(handle);
  RequireHealthy(*event.context);
  if (event.capture_id != 0) {
    RefuseCaptures(cudaErrorCapturedEvent, [&](const Capture& capture) { return capture.id == event.capture_id; });
    throw Refusal{cudaErrorInvalidValue};
  }
  RefuseIfCaptureForbids();
  return event.point;
}

cudaError_t Machine::EventQuery(cudaEvent_t event) { return Query(ObservablePoint(event)); }

cudaError_t Machine::EventSynchronize(cudaEvent_t event) { return Synchronize(ObservablePoint(event)); }

cudaError_t Machine::EventDestroy(cudaEvent_t event) {
  RequireHealthy(*FindEvent(event).context);
  events_.erase(event);
  return cudaSuccess;
}

}  // namespace harness::simulated
