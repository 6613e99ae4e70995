// AllocatorBase, and with it the engine unless that is compiled once.
#pragma once

#include "declarations.hpp"

#ifndef CACHING_ALLOCATOR_COMPILED
#include "definitions.hpp"
#endif
