#include "tests/allocator/clock.hpp"

namespace allocator_test {

// The linker routes steady_clock::now here.
StoppedClock::Time RealNow() __asm__("__real__ZNSt6chrono3_V212steady_clock3nowEv");
StoppedClock::Time WrappedNow() __asm__("__wrap__ZNSt6chrono3_V212steady_clock3nowEv");
StoppedClock::Time WrappedNow() { return StoppedClock::Read().value_or(RealNow()); }

}  // namespace allocator_test
