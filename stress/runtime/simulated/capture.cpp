// Stream capture, and all the ways to spoil one.
#include <algorithm>
#include <utility>

#include "stress/runtime/simulated/machine.hpp"

namespace harness::simulated {
namespace {

bool IsCaptureMode(cudaStreamCaptureMode mode) {
  return mode == cudaStreamCaptureModeGlobal || mode == cudaStreamCaptureModeThreadLocal ||
         mode == cudaStreamCaptureModeRelaxed;
}

bool AllStreamsRejoined(const Capture& capture) {
  Frontier& origin = capture.streams.front()->frontier;
  return std::all_of(capture.streams.begin(), capture.streams.end(), [&](const StreamPtr& stream) {
    return origin[stream->queue->id] == stream->frontier[stream->queue->id];
  });
}

cudaError_t VerdictOn(const Capture& capture) {
  if (capture.mode != cudaStreamCaptureModeRelaxed && capture.thread != std::this_thread::get_id()) {
    return cudaErrorStreamCaptureWrongThread;
  }
  if (capture.invalidated) return cudaErrorStreamCaptureInvalidated;
  return AllStreamsRejoined(capture) ? cudaSuccess : cudaErrorStreamCaptureUnjoined;
}

}  // namespace

void Machine::Invalidate(Capture& capture, cudaError_t error) {
  capture.invalidated = true;
  throw Refusal{error};
}

void Machine::RefuseCaptures(cudaError_t error, const std::function<bool(const Capture&)>& matches) {
  bool any = false;
  for (auto& [id, capture] : captures_) {
    if (matches(capture)) any = capture.invalidated = true;
  }
  RefuseUnless(!any, error);
}

void Machine::RefuseIfCaptureForbids() {
  const cudaStreamCaptureMode mode = ThisThread().capture_mode;
  if (captures_.empty() || mode == cudaStreamCaptureModeRelaxed) return;
  RefuseCaptures(cudaErrorStreamCaptureUnsupported, [&](const Capture& capture) {
    if (capture.thread == std::this_thread::get_id()) return capture.mode != cudaStreamCaptureModeRelaxed;
    return mode == cudaStreamCaptureModeGlobal && capture.mode == cudaStreamCaptureModeGlobal;
  });
}

void Machine::RefuseIfCapturing(const Stream& stream) {
  if (stream.capture != nullptr) Invalidate(*stream.capture, cudaErrorStreamCaptureUnsupported);
}

bool Machine::BlocksLegacy(const Capture& capture, const Context& context) {
  return std::any_of(capture.streams.begin(), capture.streams.end(),
                     [&](const StreamPtr& stream) { return stream->queue->blocking && &stream->Home() == &context; });
}

void Machine::WaitInCapture(const StreamPtr& stream, const Event& event) {
  if (event.capture_id == 0) {
    if (event.point.queue != nullptr) Invalidate(*stream->capture, cudaErrorStreamCaptureIsolation);
    return;
  }
  const auto found = captures_.find(event.capture_id);
  RefuseUnless(found != captures_.end());
  Capture& capture = found->second;
  if (stream->legacy) Invalidate(capture, cudaErrorStreamCaptureImplicit);
  if (stream->capture == nullptr) {
    stream->capture = &capture;
    capture.streams.push_back(stream);
  } else if (stream->capture != &capture) {
    capture.invalidated = true;
    Invalidate(*stream->capture, cudaErrorStreamCaptureMerge);
  }
  for (const auto& [id, steps] : event.frontier) stream->frontier[id] = std::max(stream->frontier[id], steps);
}

void Machine::DropCapture(Capture& capture) {
  for (const StreamPtr& stream : capture.streams) {
    stream->capture = nullptr;
    stream->frontier.clear();
  }
  graphs_.erase(capture.graph);
  captures_.erase(std::uint64_t{capture.id});
}

cudaError_t Machine::StreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  RefuseUnless(IsCaptureMode(mode));
  const StreamPtr origin = FindStream(stream);
  RequireHealthy(origin->Home());
  RefuseUnless(!origin->legacy, cudaErrorStreamCaptureUnsupported);
  RefuseUnless(origin->capture == nullptr, cudaErrorIllegalState);
  const std::uint64_t id = ++captures_begun_;
  origin->capture = &(captures_[id] = {id, mode, std::this_thread::get_id(), NewHandle<cudaGraph_t>(), {origin}});
  graphs_[origin->capture->graph].context = &origin->Home();
  return cudaSuccess;
}

cudaError_t Machine::StreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const StreamPtr origin = FindStream(stream);
  if (graph != nullptr) *graph = nullptr;
  RefuseUnless(origin->capture != nullptr, cudaErrorIllegalState);
  Capture& capture = *origin->capture;
  if (capture.streams.front() != origin) Invalidate(capture, cudaErrorStreamCaptureUnmatched);
  const cudaError_t verdict = VerdictOn(capture);
  if (verdict == cudaSuccess && graph != nullptr) *graph = std::exchange(capture.graph, nullptr);
  DropCapture(capture);
  RefuseUnless(verdict == cudaSuccess, verdict);
  return cudaSuccess;
}

cudaError_t Machine::StreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  RefuseUnless(status != nullptr);
  const StreamPtr found = FindStream(stream);
  RequireHealthy(found->Home());
  for (const auto& [id, capture] : captures_) {
    RefuseUnless(!found->legacy || !BlocksLegacy(capture, found->Home()), cudaErrorStreamCaptureImplicit);
  }
  if (found->capture == nullptr) {
    *status = cudaStreamCaptureStatusNone;
  } else {
    *status = found->capture->invalidated ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
  }
  return cudaSuccess;
}

cudaError_t Machine::StreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                                          cudaGraph_t* graph, const cudaGraphNode_t** nodes,
#if CUDART_VERSION >= 13000
                                          const cudaGraphEdgeData** /*edges*/,
#endif
                                          std::size_t* count) {
  RefuseUnless(nodes == nullptr && count == nullptr, cudaErrorNotSupported);  // Graphs here have no nodes to name.
  StreamIsCapturing(stream, status);
  if (*status != cudaStreamCaptureStatusActive) return cudaSuccess;
  const Capture& capture = *FindStream(stream)->capture;
  if (id != nullptr) *id = capture.id;
  if (graph != nullptr) *graph = capture.graph;
  return cudaSuccess;
}

cudaError_t Machine::ThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  RefuseUnless(mode != nullptr && IsCaptureMode(*mode));
  std::swap(*mode, ThisThread().capture_mode);
  return cudaSuccess;
}

}  // namespace harness::simulated
