// The whole core: caching allocators for CUDA device and pinned memory.
#pragma once

#include "device_allocator.hpp"
#include "host_allocator.hpp"
#include "label.hpp"
#include "managed_allocator.hpp"
#include "observer.hpp"
#include "options.hpp"
#include "statistics.hpp"
#include "statistics_json.hpp"
#include "statistics_table.hpp"
#include "stream_attachment.hpp"
