// The engine, compiled once. Build this file into your program, and define CACHING_ALLOCATOR_COMPILED for all the
// others. The CMake target caching_allocator::compiled does both.
#define CACHING_ALLOCATOR_IMPLEMENTATION
#include "allocator_base.hpp"
