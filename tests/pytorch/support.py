"""A process has one allocator for life, so each test runs in a child.

This process never starts CUDA, and never computes with a tensor: a child would hang without OpenMP's threads.
"""

import contextlib
import ctypes
import faulthandler
import functools
import multiprocessing
import os
import signal
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import caching_allocator_torch
import pytest
import torch

MIB = 1 << 20
PR_SET_PDEATHSIG = 1

process = ctypes.CDLL(None)
IS_SIMULATED = hasattr(process, "simulated_close_gate")
PATIENCE_SECONDS = 120 if IS_SIMULATED else 45
needs_gpu = pytest.mark.skipif(IS_SIMULATED, reason="the simulator cannot do this")
needs_simulator = pytest.mark.skipif(not IS_SIMULATED, reason="only the simulator can intercept a call")


def comes_true(condition: Callable[[], object], seconds: float) -> bool:
    """For what nothing signals."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
    return True


def _outcome_of(job: Callable[[], Any], ours: bool) -> tuple[str, Any]:
    try:
        if ours:
            caching_allocator_torch.install()
        result = job()
        assert not IS_SIMULATED or process.simulated_take_violations() == 0, "CUDA was misused"
        return "passed", result
    except pytest.skip.Exception as skip:
        return "skipped", skip.msg
    except BaseException:
        return "failed", traceback.format_exc()


def _await_outcome(child: BaseProcess, reader: Connection, patience: float) -> tuple[str, Any]:
    """The child's own workers inherit its pipes, so neither those nor its join() show that it has ended."""

    def has_ended() -> bool:
        return not child.is_alive()

    if comes_true(lambda: reader.poll() or has_ended(), patience):
        if not reader.poll():
            return "failed", f"it ended with status {child.exitcode}"
        outcome, value = reader.recv()
        if outcome == "failed" or comes_true(has_ended, patience):
            return outcome, value
    child.terminate()
    comes_true(has_ended, 5)
    return "failed", "it hangs"


def in_child(job: Callable[[], Any], *, ours: bool, patience: float = PATIENCE_SECONDS) -> Any:
    """Gives the job's result, or raises its failure. Forking saves importing PyTorch again."""
    leads_group = multiprocessing.parent_process() is None  # A child's children stay in its group, and end with it.

    def run() -> None:
        if leads_group:
            os.setpgid(0, 0)
        process.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # A signal that ends pytest's group no longer reaches us.
        faulthandler.enable(stacks)
        faulthandler.register(signal.SIGTERM, stacks, chain=True)
        writer.send(_outcome_of(job, ours))

    reader, writer = multiprocessing.Pipe(duplex=False)
    with reader, writer, tempfile.TemporaryFile("w+") as stacks:
        child = multiprocessing.get_context("fork").Process(target=run)
        child.start()
        try:
            outcome, value = _await_outcome(child, reader, patience)
        finally:
            child.kill()
            if leads_group and child.pid is not None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
        if outcome == "failed":
            stacks.seek(0)
            pytest.fail(f"with {'our' if ours else 'its own'} allocator: {value}\n{stacks.read()}", pytrace=False)
    if outcome == "skipped":
        pytest.skip(value)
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


@contextlib.contextmanager
def before_call(name: str, action: Callable[[], object]) -> Iterator[None]:
    callback = ctypes.CFUNCTYPE(None)(action)
    process.simulated_add_hook.restype = ctypes.c_void_p
    hook = ctypes.c_void_p(process.simulated_add_hook(name.encode(), callback))
    try:
        yield
    finally:
        process.simulated_remove_hook(hook)


def waits_for(stream: torch.cuda.Stream, call: Callable[[], object]) -> bool:
    """The simulator stalls the stream until the call begins to wait for the device. A GPU cannot tell us of that."""
    if not IS_SIMULATED:
        pytest.skip("it needs the simulator")
    process.simulated_stall_until_waited_for(ctypes.c_void_p(stream.cuda_stream))
    call()
    return bool(stream.query())
