"""Puts PyTorch's CUDA tensors on caching_allocator: call install() before anything uses CUDA."""

import ctypes
import functools
from pathlib import Path
from typing import NamedTuple

import torch

_LIBRARY = Path(__file__).resolve().with_name("libcaching_allocator_torch.so")


class Usage(NamedTuple):
    live_bytes: int
    cached_bytes: int


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(str(_LIBRARY))


def _address(name: str) -> int | None:
    return ctypes.cast(getattr(_library(), name), ctypes.c_void_p).value


@functools.cache
def install() -> None:
    """Raises RuntimeError if PyTorch has already started its own allocator. A second call does nothing.

    Afterwards these raise RuntimeError, as with any pluggable allocator: convolutions under
    torch.backends.cudnn.benchmark, torch.cuda.MemPool, torch.compile with CUDA graphs, and PyTorch's memory statistics.
    """
    allocator = torch.cuda.memory.CUDAPluggableAllocator(
        str(_LIBRARY), "caching_allocator_torch_allocate", "caching_allocator_torch_free"
    )
    # The constructor takes no more hooks. Without these, PyTorch's calls would silently do nothing.
    allocator.allocator().set_record_stream_fn(_address("caching_allocator_torch_record_stream"))
    allocator.allocator().set_reset_fn(_address("caching_allocator_torch_empty_cache"))
    allocator.allocator().set_memory_fraction_fn(_address("caching_allocator_torch_set_memory_fraction"))
    torch.cuda.memory.change_current_allocator(allocator)


def usage(device: int = 0) -> Usage:
    """Stands in for torch.cuda.memory_allocated, which a pluggable allocator cannot serve."""
    live, cached = ctypes.c_size_t(), ctypes.c_size_t()
    _library().caching_allocator_torch_usage(device, ctypes.byref(live), ctypes.byref(cached))
    return Usage(live.value, cached.value)
