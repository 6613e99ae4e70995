"""Running out of memory, and the memory fraction."""

import ctypes
import os

import caching_allocator_torch
import pytest
import torch
from support import MIB, before_install, block, limit_memory, need_two_devices, on_both, on_ours, probe, process


@pytest.mark.whole_gpu
@pytest.mark.parametrize("options", ["", "segments=1"])
@before_install
def test_the_error_is_pytorchs_and_holds_our_report(options: str) -> None:
    os.environ["CACHING_ALLOCATOR_OPTIONS"] = options
    caching_allocator_torch.install()
    hog = block(torch.cuda.mem_get_info()[0] - 256 * MIB)
    with pytest.raises(torch.OutOfMemoryError) as raised:
        block(512 * MIB)
    assert str(raised.value).startswith("CUDA out of memory. Tried to allocate 512 MiB on GPU 0")
    assert "the GPU is out of memory" in str(raised.value)
    assert f"{hog.nbytes / (1 << 30):.4g} GiB" in str(raised.value)
    assert process.cudaPeekAtLastError() == 0, "the next kernel would be blamed"


@on_both
def test_failures_and_retries_are_counted() -> None:
    limit_memory(100 * MIB)
    kept = block(60 * MIB)
    with pytest.raises(torch.OutOfMemoryError):
        block(kept.nbytes)
    stats = torch.cuda.memory_stats()
    assert stats["num_ooms"] == 1
    assert stats["num_alloc_retries"] >= 1
    torch.cuda.reset_accumulated_memory_stats()
    stats = torch.cuda.memory_stats()
    assert stats["num_ooms"] == stats["num_alloc_retries"] == 0


@on_both
def test_observers_hear_of_a_failure_and_may_use_the_allocator() -> None:
    heard = []

    def observe(device: int, size: int, limit: int, free: int) -> None:
        heard.append((device, size, round(limit / MIB), free > size, block(8).nbytes))

    limit_memory(100 * MIB)
    torch._C._cuda_attach_out_of_memory_observer(observe)
    with pytest.raises(torch.OutOfMemoryError):
        block(200 * MIB)
    assert heard == [(0, 200 * MIB, 100, True, 8)]


@on_both
def test_the_fraction_limits_live_memory_and_the_cache_makes_way() -> None:
    assert torch.cuda.get_per_process_memory_fraction() == 1
    limit_memory(255 * MIB)
    assert torch.cuda.get_per_process_memory_fraction() * torch.cuda.mem_get_info()[1] == pytest.approx(255 * MIB)
    small = [block(MIB // 2) for _ in range(400)]
    with pytest.raises(torch.OutOfMemoryError):
        block(200 * MIB)
    small.clear()
    block(200 * MIB)
    assert torch.cuda.max_memory_reserved() <= 255 * MIB
    torch.cuda.set_per_process_memory_fraction(1.0)
    block(512 * MIB)


@on_ours
def test_a_new_fraction_also_covers_what_is_cached() -> None:
    block(512 * MIB)
    limit_memory(255 * MIB)
    assert torch.cuda.memory_reserved() == 0
    with pytest.raises(torch.OutOfMemoryError, match="exceed the hard limit"):
        block(512 * MIB)
    with pytest.raises(RuntimeError, match="not between 0 and 1"):
        torch.cuda.set_per_process_memory_fraction(float("nan"))


@on_both
def test_the_fraction_is_one_devices() -> None:
    need_two_devices()
    torch.cuda.set_per_process_memory_fraction(0.0, 1)
    block(MIB, 0)
    with pytest.raises(torch.OutOfMemoryError):
        block(MIB, 1)


@on_both
def test_the_fraction_may_come_from_pytorchs_settings() -> None:
    torch._C._accelerator_setAllocatorSettings("per_process_memory_fraction:0.25")
    with pytest.raises(torch.OutOfMemoryError):
        block(torch.cuda.mem_get_info()[1] // 2)
    assert torch.cuda.get_per_process_memory_fraction() == pytest.approx(0.25)


@pytest.mark.whole_gpu
@on_ours
def test_cudnn_is_told_what_one_allocation_could_get() -> None:
    def room() -> int:
        size = ctypes.c_size_t()
        probe().probe_cache_info(0, ctypes.byref(size))
        return size.value

    block(1)
    assert room() == pytest.approx(torch.cuda.mem_get_info()[0], abs=4 * MIB)
    limit_memory(256 * MIB)
    kept = block(128 * MIB)
    block(64 * MIB)
    assert room() == pytest.approx(256 * MIB - kept.nbytes, abs=4 * MIB)
    block(room() - 4 * MIB)
