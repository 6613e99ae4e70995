"""Puts PyTorch's CUDA tensors on caching_allocator: call install() before anything uses CUDA."""

import ctypes
from pathlib import Path
from typing import NamedTuple

import torch


class Usage(NamedTuple):
    live_bytes: int
    cached_bytes: int


def _load() -> ctypes.CDLL:
    """The library implements a C++ class of PyTorch's, whose layout changes from release to release."""
    folder = Path(__file__).resolve().parent
    built_for = (folder / "torch_version.txt").read_text().strip()
    if built_for != str(torch.__version__):
        raise ImportError(
            f"caching_allocator_torch was built for PyTorch {built_for}, but this is {torch.__version__}. "
            "Build it again: pip install --force-reinstall --no-cache-dir CHECKOUT_OR_GIT_URL"
        )
    library = ctypes.CDLL(str(folder / "libcaching_allocator_torch.so"))
    library.caching_allocator_torch_install.restype = ctypes.c_char_p
    library.caching_allocator_torch_usage.restype = ctypes.c_char_p
    return library


_library = _load()


def _check(problem: bytes | None) -> None:
    if problem is not None:
        raise RuntimeError(f"caching_allocator: {problem.decode(errors='replace')}.")


def install() -> None:
    """Raises RuntimeError if PyTorch has already started its own allocator. A second call does nothing."""
    _check(_library.caching_allocator_torch_install())


def usage(device: int = 0) -> Usage:
    """The bytes in tensors, and those that torch.cuda.empty_cache() could give back. Device -1 means all."""
    live, cached = ctypes.c_size_t(), ctypes.c_size_t()
    _check(_library.caching_allocator_torch_usage(device, ctypes.byref(live), ctypes.byref(cached)))
    return Usage(live.value, cached.value)
