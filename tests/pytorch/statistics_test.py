"""PyTorch's memory statistics, and its profiler."""

import ctypes
import json
import threading
from pathlib import Path

import pytest
import torch
from support import MIB, block, need_two_devices, on_both, on_ours, probe


@on_both
def test_tensors_are_counted_by_size() -> None:
    small, large = block(4096), block(20 * MIB - 8)
    block(4096)
    stats = torch.cuda.memory_stats()
    assert torch.cuda.memory_allocated() == stats["allocated_bytes.all.current"] == 20 * MIB + 4096
    assert stats["requested_bytes.all.current"] == small.nbytes + large.nbytes
    assert stats["allocated_bytes.large_pool.current"] == 20 * MIB
    counts = [stats[f"allocation.small_pool.{name}"] for name in ("current", "peak", "allocated", "freed")]
    assert counts == [1, 2, 2, 1]
    assert stats["allocated_bytes.all.freed"] == 4096


@on_both
def test_peaks_and_sums_are_reset_separately() -> None:
    kept = block(20 * MIB)
    block(40 * MIB)
    torch.cuda.empty_cache()
    assert torch.cuda.max_memory_allocated() == 60 * MIB
    assert torch.cuda.max_memory_reserved() > torch.cuda.memory_reserved() >= kept.nbytes

    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == 20 * MIB
    assert torch.cuda.max_memory_reserved() == torch.cuda.memory_reserved()
    assert torch.cuda.memory_stats()["allocated_bytes.all.allocated"] == 60 * MIB

    block(4096)
    torch.cuda.reset_accumulated_memory_stats()
    stats = torch.cuda.memory_stats()
    sums = ("allocated_bytes.all.allocated", "reserved_bytes.all.freed", "num_device_alloc", "num_device_free")
    assert [stats[name] for name in sums] == [0, 0, 0, 0]
    assert stats["allocated_bytes.all.peak"] == 20 * MIB + 4096


@pytest.mark.whole_gpu
@on_both
def test_reserved_memory_is_what_the_driver_gave() -> None:
    block(1)
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0
    free = torch.cuda.mem_get_info()[0]
    block(300 * MIB)
    assert torch.cuda.memory_reserved() == pytest.approx(free - torch.cuda.mem_get_info()[0], abs=4 * MIB)
    assert torch.cuda.memory_reserved() >= 300 * MIB
    stats = torch.cuda.memory_stats()
    assert stats["segment.all.current"] == stats["num_device_alloc"] - stats["num_device_free"] > 0


@on_ours
def test_what_we_do_not_count_is_minus_one() -> None:
    kept = block(20 * MIB)
    torch.cuda.reset_peak_memory_stats()
    torch.cuda.reset_accumulated_memory_stats()
    unknown = ("active", "inactive_split", "oversize", "max_split_size", "num_sync_all_streams")
    unknown_by_pool = ("segment", "reserved_bytes")
    for name, value in torch.cuda.memory_stats().items():
        is_unknown = name.startswith(unknown) or (name.startswith(unknown_by_pool) and "_pool." in name)
        assert value == -1 if is_unknown else value >= 0, name
    rows = torch.cuda.memory_summary().splitlines()
    assert f"{kept.nbytes // 1024} KiB" in next(row for row in rows if "Allocated memory" in row)
    assert "-1 B" in next(row for row in rows if "Active memory" in row)


@on_both
def test_each_device_has_its_own_figures() -> None:
    need_two_devices()
    block(20 * MIB, 0)
    block(40 * MIB, 1)
    torch.cuda.reset_peak_memory_stats(0)
    assert [torch.cuda.max_memory_allocated(device) for device in (0, 1)] == [0, 40 * MIB]


@on_ours
def test_a_device_that_does_not_exist_is_refused() -> None:
    torch.cuda.init()
    for call in (
        torch.cuda.memory_stats,
        torch.cuda.reset_peak_memory_stats,
        torch.cuda.reset_accumulated_memory_stats,
    ):
        with pytest.raises(RuntimeError, match="there is no device 127"):
            call(127)


@on_ours
def test_threads_lose_no_count() -> None:
    def work() -> None:
        with torch.cuda.stream(torch.cuda.Stream()):
            for round_ in range(500):
                block(4096 << round_ % 10)

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    stats = torch.cuda.memory_stats()
    assert stats["allocation.all.allocated"] == stats["allocation.all.freed"] == 2000
    assert stats["allocated_bytes.all.current"] == 0


@on_both
def test_the_profiler_sees_allocations_frees_and_failures(tmp_path: Path) -> None:
    earlier = block(4096)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        block(20 * MIB)
        del earlier
        with pytest.raises(torch.OutOfMemoryError):
            block(1 << 42)
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]

    def figures(name: str) -> list[tuple[int, int]]:
        return [(each["args"]["Bytes"], each["args"]["Total Allocated"]) for each in events if each["name"] == name]

    assert figures("[memory]") == [(20 * MIB, 20 * MIB + 4096), (-20 * MIB, 4096), (-4096, 0)]
    assert figures("[OutOfMemory]") == [(1 << 42, 0)]


@on_ours
def test_a_profiler_that_throws_loses_no_block() -> None:
    torch.cuda.init()
    assert probe().probe_pair_under_full_profiler(ctypes.c_size_t(20 * MIB)) == 2
    assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (0, 20 * MIB)
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0
