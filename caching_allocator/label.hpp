// Names allocations, so that a report can say who holds the memory.
#pragma once

#include <string_view>

#include "allocator_base.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE

/// Until its scope ends, this thread's allocations from every allocator carry this label. A block keeps its label
/// whichever thread frees it. Labels nest: "fit" inside "tracking" is "tracking/fit". An empty name changes nothing.
///
/// The text is copied, with control characters and invalid UTF-8 escaped as \x1b. A nested label of over 255 bytes is
/// cut, and ends in "...". A process keeps 65,536 different labels, and any more share "(too many labels)".
class ScopedLabel {
 public:
  template <typename = void>
  explicit ScopedLabel(std::string_view name) noexcept : scope_(detail::EnterLabel(name)) {}
  ScopedLabel(const ScopedLabel&) = delete;
  ScopedLabel& operator=(const ScopedLabel&) = delete;
  /// On the thread that constructed it.
  ~ScopedLabel() { *scope_.current = scope_.outer; }

 private:
  detail::LabelScope scope_;
};

CACHING_ALLOCATOR_END_NAMESPACE
