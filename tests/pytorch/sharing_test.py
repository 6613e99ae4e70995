"""Tensors that torch.multiprocessing sends to another process. On the simulator a thread stands in for that."""

import multiprocessing
import os
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

import caching_allocator_torch
import pytest
import torch
from support import IS_SIMULATED, MIB, before_install, block, limit_memory


def start_receiver(ours: bool) -> Executor:
    receiver: Executor = ThreadPoolExecutor(1)
    if not IS_SIMULATED:
        receiver = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    os.environ["CACHING_ALLOCATOR_OPTIONS"] = "segments=1"
    receiver.submit(caching_allocator_torch.install if ours else os.getpid).result()  # It forks before CUDA starts.
    caching_allocator_torch.install()
    return receiver


def read_first_bytes(handles: tuple[Any, ...]) -> list[int]:
    torch.cuda.init()
    storage = torch.UntypedStorage._new_shared_cuda(*handles)
    return list(block(0).set_(storage)[:8].tolist())


@pytest.mark.parametrize("receiver_is_ours", [False, True])
@before_install
def test_a_tensor_in_a_segment_can_be_sent(receiver_is_ours: bool) -> None:
    with start_receiver(receiver_is_ours) as receiver:
        tensors = [torch.full((8,), value, dtype=torch.uint8).cuda() for value in range(3)]
        sent = [tensor.untyped_storage()._share_cuda_() for tensor in tensors]
        assert len({handles[1] for handles in sent}) == 1, "they lie in one segment, at different offsets"
        assert list(receiver.map(read_first_bytes, sent)) == [[0] * 8, [1] * 8, [2] * 8]


@before_install
def test_a_sent_tensor_makes_way_once_its_receiver_has_done() -> None:
    with start_receiver(ours=True) as receiver:
        limit_memory(100 * MIB)
        sent = block(60 * MIB).untyped_storage()._share_cuda_()
        with pytest.raises(torch.OutOfMemoryError):
            block(60 * MIB)
        receiver.submit(read_first_bytes, sent).result()
        block(60 * MIB)
