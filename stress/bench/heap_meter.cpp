#include "stress/bench/heap_meter.hpp"

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>

#include "stress/runtime/interceptor.hpp"

namespace bench {
namespace {

std::atomic<bool> metering{false};
std::atomic<std::ptrdiff_t> metered_bytes{0};

void Meter(void* memory, std::ptrdiff_t sign) {
  if (!metering.load(std::memory_order_relaxed) || harness::InsideRuntime()) return;
  metered_bytes += sign * static_cast<std::ptrdiff_t>(malloc_usable_size(memory));
}

void* MeterNew(void* memory) {
  if (memory == nullptr) throw std::bad_alloc();
  Meter(memory, +1);
  return memory;
}

void MeterDelete(void* memory) {
  Meter(memory, -1);
  std::free(memory);
}

}  // namespace

HeapMeter::HeapMeter() : start_(metered_bytes) { metering = true; }
HeapMeter::~HeapMeter() { metering = false; }

std::size_t HeapMeter::Bytes() const {
  return static_cast<std::size_t>(std::max<std::ptrdiff_t>(metered_bytes - start_, 0));
}

}  // namespace bench

// The library's array and nothrow forms call these.
void* operator new(std::size_t bytes) { return bench::MeterNew(std::malloc(std::max<std::size_t>(bytes, 1))); }
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return bench::MeterNew(memalign(static_cast<std::size_t>(alignment), std::max<std::size_t>(bytes, 1)));
}
void operator delete(void* memory) noexcept { bench::MeterDelete(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { bench::MeterDelete(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { bench::MeterDelete(memory); }
void operator delete(void* memory, std::size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept {
  bench::MeterDelete(memory);
}
