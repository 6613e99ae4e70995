// Where a thread stands with respect to the layer.
#pragma once

#include <utility>

#include "stress/runtime/interceptor.hpp"

namespace harness {

/// Trivially destructible, so that calls from the destructors of global and thread-local objects still work.
struct LayerThread {
  bool inside = false;
  Interceptor* interceptor = nullptr;
};
inline thread_local LayerThread layer_thread;

/// Gives a variable a value for a scope.
template <typename T>
class ScopedValue {
 public:
  ScopedValue(T& variable, T value) : variable_(variable), saved_(std::exchange(variable, std::move(value))) {}
  ~ScopedValue() { variable_ = std::move(saved_); }
  ScopedValue(const ScopedValue&) = delete;
  ScopedValue& operator=(const ScopedValue&) = delete;

 private:
  T& variable_;
  T saved_;
};

/// Makes InsideRuntime() true, and turns interception off, for a scope.
class InsideScope : ScopedValue<bool> {
 public:
  InsideScope() : ScopedValue(layer_thread.inside, true) {}
};

}  // namespace harness
