"""A process has one allocator for life, so each test runs in a child.

This process never starts CUDA, and never computes with a tensor: a child would hang without OpenMP's threads.
"""

import contextlib
import ctypes
import functools
import multiprocessing
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import caching_allocator_torch
import pytest
import torch

MIB = 1 << 20

process = ctypes.CDLL(None)
IS_SIMULATED = hasattr(process, "simulated_close_gate")
PATIENCE_SECONDS = 120 if IS_SIMULATED else 600
needs_gpu = pytest.mark.skipif(IS_SIMULATED, reason="the simulator cannot do this")


def in_child(job: Callable[[], Any], *, ours: bool) -> Any:
    """Gives the job's result, or raises its failure. Forking saves importing PyTorch again."""

    def run() -> None:
        try:
            if ours:
                caching_allocator_torch.install()
            result = job()
            assert not IS_SIMULATED or process.simulated_take_violations() == 0, "CUDA was misused"
            writer.send(("passed", result))
        except pytest.skip.Exception as skip:
            writer.send(("skipped", skip.msg))
        except BaseException:
            writer.send(("failed", traceback.format_exc()))

    reader, writer = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    writer.close()
    try:
        outcome, value = reader.recv() if reader.poll(PATIENCE_SECONDS) else ("failed", "it hangs")
        child.join(0 if outcome == "failed" else PATIENCE_SECONDS)
    except EOFError:
        child.join()
        outcome, value = "failed", f"it ended with status {child.exitcode}"
    finally:
        child.kill()
    if outcome == "skipped":
        pytest.skip(value)
    if outcome == "failed":
        pytest.fail(f"with {'our' if ours else 'its own'} allocator: {value}", pytrace=False)
    return value


def _in_children(test: Callable[..., None], *choices: bool) -> Callable[..., None]:
    @functools.wraps(test)
    def run(**arguments: Any) -> None:
        for ours in choices:
            in_child(functools.partial(test, **arguments), ours=ours)

    return run


def on_ours(test: Callable[..., None]) -> Callable[..., None]:
    return _in_children(test, True)


def on_both(test: Callable[..., None]) -> Callable[..., None]:
    """For what PyTorch's own allocator does too, which shows that the test expects the right thing."""
    return _in_children(test, False, True)


def before_install(test: Callable[..., None]) -> Callable[..., None]:
    return _in_children(test, False)


def probe() -> ctypes.CDLL:
    """See allocator_probe.cpp."""
    return ctypes.CDLL(str(Path(caching_allocator_torch.__file__).parent.with_name("liballocator_probe.so")))


def block(size: int, device: int = 0) -> torch.Tensor:
    return torch.empty(size, dtype=torch.uint8, device=torch.device("cuda", device))


def overlap(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop


def addresses(tensor: torch.Tensor) -> range:
    return range(tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes)


def limit_memory(size: int) -> None:
    torch.cuda.set_per_process_memory_fraction(size / torch.cuda.mem_get_info()[1])


def need_two_devices() -> None:
    if torch.cuda.device_count() < 2:
        pytest.skip("it needs two devices")


@contextlib.contextmanager
def stalled(stream: torch.cuda.Stream) -> Iterator[None]:
    """Holds back the stream's later work. Loading a kernel meanwhile could wait for that on a GPU."""
    handle = ctypes.c_void_p(stream.cuda_stream)
    with contextlib.ExitStack() as cleanup:
        with torch.cuda.device(stream.device):
            if IS_SIMULATED:
                process.simulated_close_gate.restype = ctypes.c_void_p
                cleanup.callback(process.simulated_open_gate, ctypes.c_void_p(process.simulated_close_gate(handle)))
            else:
                driver = ctypes.CDLL("libcuda.so.1")
                flag = ctypes.POINTER(ctypes.c_uint32)()
                stream.synchronize()  # Gives this thread a context.
                assert driver.cuMemAllocHost_v2(ctypes.byref(flag), ctypes.c_size_t(4)) == 0
                flag[0] = 0
                assert driver.cuStreamWaitValue32_v2(handle, flag, 1, 0) == 0
                cleanup.callback(flag.__setitem__, 0, 1)
        yield


def waits_for(stream: torch.cuda.Stream, call: Callable[[], object]) -> bool:
    """The simulator stalls the stream until the call begins to wait for the device. A GPU cannot tell us of that."""
    if not IS_SIMULATED:
        pytest.skip("it needs the simulator")
    process.simulated_stall_until_waited_for(ctypes.c_void_p(stream.cuda_stream))
    call()
    return bool(stream.query())
