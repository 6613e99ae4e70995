// One entry of CACHING_ALLOCATOR_OPTIONS: [MEMORY.]NAME=VALUE.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "../../options.hpp"
#include "option_values.hpp"

CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail {

struct OptionField {
  std::string_view name;
  bool (*assign)(Options&, std::string_view value);  // False, and no change, for a bad value.
  const char* rule;
};

template <auto kMember, auto kParse>
bool AssignOption(Options& options, std::string_view text) {
  const auto value = kParse(text);
  if (value) options.*kMember = *value;
  return value.has_value();
}

// Null if Options has no plain field of this name.
inline const OptionField* FindOptionField(std::string_view name) {
  constexpr const char* kSwitch = "the value must be 1 or 0";
  constexpr const char* kCount = "the value must be a whole number";
  constexpr const char* kSize = "the value must be a size, such as 4096, 64K or 1.5G, or none";
  static constexpr OptionField kFields[] = {
      {"bin_growth", AssignOption<&Options::bin_growth, ParseCount>, kCount},
      {"min_bin", AssignOption<&Options::min_bin, ParseCount>, kCount},
      {"max_bin", AssignOption<&Options::max_bin, ParseTopBin>, "the value must be a whole number, or none"},
      {"fine_classes", AssignOption<&Options::fine_classes, ParseSwitch>, kSwitch},
      {"exact_above", AssignOption<&Options::exact_above, ParseSize>, kSize},
      {"max_cached_bytes", AssignOption<&Options::max_cached_bytes, ParseSize>, kSize},
      {"max_cached_fraction", AssignOption<&Options::max_cached_fraction, ParseFraction>,
       "the value must be between 0 and 1, such as 0.8"},
      {"evict_oldest", AssignOption<&Options::evict_oldest, ParseSwitch>, kSwitch},
      {"max_total_bytes", AssignOption<&Options::max_total_bytes, ParseHardLimit>,
       "the value must be a size above 0, such as 512M or 1.5G, or none"},
      {"wait_for_pending", AssignOption<&Options::wait_for_pending, ParseSwitch>, kSwitch},
      {"pinned_flags", AssignOption<&Options::pinned_flags, ParseCount>, kCount},
      {"skip_cleanup", AssignOption<&Options::skip_cleanup, ParseSwitch>, kSwitch},
      {"debug", AssignOption<&Options::debug, ParseSwitch>, kSwitch},
      {"no_cache", AssignOption<&Options::no_cache, ParseSwitch>, kSwitch},
      {"poison", AssignOption<&Options::poison, ParseSwitch>, kSwitch},
      {"report_leaks", AssignOption<&Options::report_leaks, ParseSwitch>, kSwitch},
      {"trace_file", AssignOption<&Options::trace_file, ParsePath>, "the value must be a path"},
      {"heap", AssignOption<&Options::heap, ParseSwitch>, kSwitch},
      {"track_peaks", AssignOption<&Options::track_peaks, ParseSwitch>, kSwitch},
      {"fraction_of_free", AssignOption<&Options::fraction_of_free, ParseSwitch>, kSwitch},
      {"wait_in_stream", AssignOption<&Options::wait_in_stream, ParseSwitch>, kSwitch},
  };
  for (const OptionField& field : kFields) {
    if (field.name == name) return &field;
  }
  return nullptr;
}

// It points into the text that it was made from.
class OptionEntry {
 public:
  explicit OptionEntry(std::string_view text) : text_(Unwrapped(text)) {
    const std::size_t equals = text_.find('=');
    if (equals == std::string_view::npos) return;
    const std::string_view name = text_.substr(0, equals);
    const std::size_t dot = name.find('.');
    has_prefix_ = dot != std::string_view::npos;
    if (has_prefix_) prefix_ = InLowerCase(Trimmed(name.substr(0, dot)));
    field_ = FindOptionField(InLowerCase(Trimmed(name.substr(has_prefix_ ? dot + 1 : 0))));
    value_ = Unwrapped(text_.substr(equals + 1));
  }

  [[nodiscard]] std::string_view Text() const { return text_; }
  [[nodiscard]] bool HasPrefix() const { return has_prefix_; }

  // Why no allocator can use it, or null. The methods below need an entry with no mistake.
  [[nodiscard]] const char* Mistake() const {
    if (text_.find('=') == std::string_view::npos) return "an entry must have the form NAME=VALUE";
    if (has_prefix_ && prefix_ != "device" && prefix_ != "pinned" && prefix_ != "managed") {
      return "the prefix must be device., pinned. or managed.";
    }
    if (field_ == nullptr) return "no option has this name";
    Options scratch;
    if (field_->assign(scratch, value_)) return nullptr;
    return value_.find('=') != std::string_view::npos ? "commas must separate the entries" : field_->rule;
  }

  [[nodiscard]] bool Sets(std::string_view name) const { return field_->name == name; }

  // `memory` is a MemoryKind's name.
  [[nodiscard]] bool IsFor(std::string_view memory) const {
    return has_prefix_ ? memory == prefix_ : memory == "pinned" || !Sets("pinned_flags");
  }

  void ApplyTo(Options& options) const { field_->assign(options, value_); }

 private:
  std::string_view text_;
  bool has_prefix_ = false;
  std::string prefix_;
  const OptionField* field_ = nullptr;
  std::string_view value_;
};

}  // namespace detail
CACHING_ALLOCATOR_END_NAMESPACE
