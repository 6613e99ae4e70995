// Typed owners of device and pinned memory that keep streams, and the CPU, out of each other's way.
#pragma once

#include "buffers/copy.hpp"
#include "buffers/device_buffer.hpp"
#include "buffers/pinned_buffer.hpp"
#include "buffers/shared_buffer.hpp"
#include "buffers/unique.hpp"
#include "errors.hpp"
