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

bool AllStreamsRejoined(const Capture& capture, const Graph& graph) {
  std::vector<bool> joined(graph.nodes.size());
  const auto join = [&](const Dependencies& dependencies) {
    for (cudaGraphNode_t node : dependencies.nodes) joined[IndexOf(node)] = true;
  };
  join(capture.streams.front()->dependencies);
  for (std::size_t index = joined.size(); index-- > 0;) {
    if (joined[index]) join(graph.nodes[index].dependencies);
  }
  return std::all_of(capture.streams.begin(), capture.streams.end(), [&](const StreamPtr& stream) {
    const std::vector<cudaGraphNode_t>& nodes = stream->dependencies.nodes;
    return std::all_of(nodes.begin(), nodes.end(), [&](cudaGraphNode_t node) { return joined[IndexOf(node)]; });
  });
}

cudaError_t VerdictOn(const Capture& capture, const Graph& graph) {
  if (capture.mode != cudaStreamCaptureModeRelaxed && capture.thread != std::this_thread::get_id()) {
    return cudaErrorStreamCaptureWrongThread;
  }
  if (capture.invalidated) return cudaErrorStreamCaptureInvalidated;
  return AllStreamsRejoined(capture, graph) ? cudaSuccess : cudaErrorStreamCaptureUnjoined;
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
  stream->dependencies.Add(event.dependencies);
}

void Machine::DropCapture(Capture& capture) {
  for (const StreamPtr& stream : capture.streams) {
    stream->capture = nullptr;
    stream->dependencies = {};
  }
  const auto graph = graphs_.find(capture.graph);
  if (graph != graphs_.end() && !graph->second.is_body) EraseWithBodies(capture.graph);
  captures_.erase(std::uint64_t{capture.id});
}

void Machine::BeginCapture(cudaStream_t stream, cudaGraph_t body, cudaStreamCaptureMode mode) {
  RefuseUnless(IsCaptureMode(mode));
  const StreamPtr origin = FindStream(stream);
  RequireHealthy(origin->Home());
  RefuseUnless(!origin->legacy, cudaErrorStreamCaptureUnsupported);
  RefuseUnless(origin->capture == nullptr, cudaErrorIllegalState);
  const std::uint64_t id = ++captures_begun_;
  cudaGraph_t graph = body != nullptr ? body : NewHandle<cudaGraph_t>();
  origin->capture = &(captures_[id] = {id, mode, std::this_thread::get_id(), graph, {origin}});
  graphs_[graph].context = &origin->Home();
}

cudaError_t Machine::StreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  BeginCapture(stream, nullptr, mode);
  return cudaSuccess;
}

cudaError_t Machine::StreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const StreamPtr origin = FindStream(stream);
  if (graph != nullptr) *graph = nullptr;
  RefuseUnless(origin->capture != nullptr, cudaErrorIllegalState);
  Capture& capture = *origin->capture;
  if (capture.streams.front() != origin) Invalidate(capture, cudaErrorStreamCaptureUnmatched);
  const cudaError_t verdict = VerdictOn(capture, FindGraph(capture.graph));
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

cudaError_t Machine::ThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  RefuseUnless(mode != nullptr && IsCaptureMode(*mode));
  std::swap(*mode, ThisThread().capture_mode);
  return cudaSuccess;
}

}  // namespace harness::simulated
