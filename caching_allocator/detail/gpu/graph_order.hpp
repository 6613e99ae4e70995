// Tells whether a graph that is being captured runs one point after another.
//
// It goes by the graph's edges and not by streams. Within one capture a stream's handle may pass to another branch,
// and cudaStreamUpdateCaptureDependencies can cut a stream off from its own earlier work.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <iterator>
#include <unordered_map>
#include <utility>
#include <vector>

#include "graph_handle.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

// A vector clock. The nodes are divided into chains, each of which runs in order. A point says how many nodes of each
// chain come before it.
class GraphPoint {
 public:
  [[nodiscard]] bool IsAtOrAfter(const GraphPoint& other) const {
    return other.passed_.size() <= passed_.size() &&
           std::equal(other.passed_.begin(), other.passed_.end(), passed_.begin(), std::less_equal<>());
  }

  void MoveToStart() { passed_.clear(); }

  // Moves on to the first point that is at or after both. May throw std::bad_alloc.
  void Join(const GraphPoint& other) {
    passed_.resize(std::max(passed_.size(), other.passed_.size()));
    for (std::size_t chain = 0; chain < other.passed_.size(); ++chain) {
      passed_[chain] = std::max(passed_[chain], other.passed_[chain]);
    }
  }

 private:
  friend class GraphOrder;
  std::vector<std::uint32_t> passed_;  // The last is never zero.
};

// Remembers each node that it has seen. It has no lock. Both methods may throw std::bad_alloc.
class GraphOrder {
 public:
  // Moves the point to where all that the stream has captured so far has ended.
  cudaError_t JoinEndOf(const CaptureInfo& stream, GraphPoint& point) {
    return Join(stream.next, point, [](const EdgeData&) { return true; });
  }

  // Moves the point to where the stream's next node can start at the earliest.
  cudaError_t JoinStartOfNext(const CaptureInfo& stream, GraphPoint& point) {
    return Join(stream.next, point, [](const EdgeData& edge) { return edge.from_port == EdgeData::kAtEnd; });
  }

 private:
  template <typename Counts>
  cudaError_t Join(const Dependencies& dependencies, GraphPoint& point, Counts counts) {
    const cudaError_t error = Visit(dependencies.nodes);
    if (error == cudaSuccess) JoinVisited(dependencies, point, counts);
    return error;
  }

  template <typename Counts>
  void JoinVisited(const Dependencies& dependencies, GraphPoint& point, Counts counts) const {
    for (std::size_t index = 0; index < dependencies.nodes.size(); ++index) {
      if (counts(dependencies.edges[index])) point.Join(ends_.at(dependencies.nodes[index]));
    }
  }

  // Finds the ends of these nodes and of all their ancestors, oldest first.
  cudaError_t Visit(const std::vector<cudaGraphNode_t>& nodes) {
    const auto is_new = [this](cudaGraphNode_t node) { return ends_.count(node) == 0; };
    for (stack_ = nodes; !stack_.empty();) {
      cudaGraphNode_t node = stack_.back();
      const std::size_t depth = stack_.size();
      if (is_new(node)) {
        if (const cudaError_t error = ReadDependencies(node, parents_); error != cudaSuccess) return error;
        std::copy_if(parents_.nodes.begin(), parents_.nodes.end(), std::back_inserter(stack_), is_new);
        if (stack_.size() == depth) Add(node, parents_);
      }
      if (stack_.size() == depth) stack_.pop_back();
    }
    return cudaSuccess;
  }

  // A kernel that is launched early, by a programmatic edge, still ends after its parent. One that waits only for its
  // parent's launch need not.
  void Add(cudaGraphNode_t node, const Dependencies& parents) {
    GraphPoint end;
    JoinVisited(parents, end, [](const EdgeData& edge) { return edge.from_port <= EdgeData::kAtTrigger; });
    // The node extends a chain that wholly precedes it, if there is one.
    std::size_t chain = 0;
    while (chain < end.passed_.size() && end.passed_[chain] != lengths_[chain]) ++chain;
    if (chain == end.passed_.size()) {
      chain = lengths_.size();
      lengths_.push_back(0);
      end.passed_.resize(chain + 1);
    }
    end.passed_[chain] = ++lengths_[chain];
    ends_.emplace(node, std::move(end));
  }

  std::unordered_map<cudaGraphNode_t, GraphPoint> ends_;
  std::vector<std::uint32_t> lengths_;  // Of the chains.
  // Visit keeps these only to spare their allocation.
  std::vector<cudaGraphNode_t> stack_;
  Dependencies parents_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
