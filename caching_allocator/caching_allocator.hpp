// The whole core: caching allocators for CUDA device and pinned memory.
#pragma once

#include "device_allocator.hpp"
#include "host_allocator.hpp"
#include "options.hpp"
#include "statistics.hpp"
#include "statistics_table.hpp"
#include "stream_attachment.hpp"
