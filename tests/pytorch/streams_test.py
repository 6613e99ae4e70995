"""When a tensor's memory is reused, raw blocks, and copies."""

import ctypes

import pytest
import torch
from support import MIB, addresses, block, need_two_devices, on_both, on_ours, overlap, probe, stalled, waits_for

SIZE = 12 * MIB


def cycle(also_used_on: torch.cuda.Stream | None = None) -> range:
    tensor = block(SIZE)
    if also_used_on is not None:
        tensor.record_stream(also_used_on)
    return addresses(tensor)


@on_both
def test_a_recorded_tensor_waits_for_the_stream() -> None:
    side = torch.cuda.Stream()
    first = cycle()
    with stalled(side):
        assert cycle(side) == first
        assert not overlap(cycle(), first)


@on_ours
def test_a_recorded_default_stream_is_that_of_its_own_device() -> None:
    need_two_devices()
    first = cycle()
    with stalled(torch.cuda.default_stream(1)):
        assert cycle(torch.cuda.default_stream(0)) == first
        assert cycle(torch.cuda.default_stream(1)) == first
        assert not overlap(cycle(), first)
    assert torch.cuda.current_device() == 0


@on_both
def test_another_stream_waits_for_the_one_that_allocated() -> None:
    side = torch.cuda.Stream()
    with torch.cuda.stream(side):
        tensor = block(SIZE)
    first = addresses(tensor)
    with stalled(side):
        del tensor
        assert not overlap(cycle(), first)


@on_both
def test_emptying_the_cache_waits_for_streams_that_were_not_recorded() -> None:
    cycle()
    assert waits_for(torch.cuda.Stream(), torch.cuda.empty_cache)


@on_ours
def test_raw_blocks_belong_to_their_stream() -> None:
    side = torch.cuda.Stream()
    raw = torch.cuda.caching_allocator_alloc(SIZE, stream=side)
    assert torch.cuda.memory_allocated() == SIZE
    with stalled(side):
        torch.cuda.caching_allocator_delete(raw)
        assert raw not in cycle()
    with pytest.raises(RuntimeError, match="invalid device pointer"):
        torch.cuda.caching_allocator_delete(raw)
    assert torch.cuda.memory_allocated() == 0


@on_both
def test_no_bytes_take_no_memory() -> None:
    empty = block(0)
    empty.record_stream(torch.cuda.Stream())
    assert empty.data_ptr() == torch.cuda.caching_allocator_alloc(0) == torch.cuda.memory_reserved() == 0
    torch.cuda.caching_allocator_delete(0)


@on_both
def test_copies_keep_the_data() -> None:
    values = list(range(100))
    tensor = torch.tensor(values).cuda()
    assert tensor.clone().tolist() == values
    lazy = torch._lazy_clone(tensor)
    assert lazy.data_ptr() != tensor.data_ptr()  # Asking for an address that may be written makes the copy.
    assert lazy.tolist() == values
    assert tensor.resize_(MIB)[:100].tolist() == values


@on_both
def test_copies_reach_another_device() -> None:
    need_two_devices()
    assert torch.arange(100).cuda(0).cuda(1).tolist() == list(range(100))

    source, target = torch.arange(100).cuda(0), torch.zeros(100, dtype=torch.int64).cuda(1)
    to, origin = ctypes.c_void_p(target.data_ptr()), ctypes.c_void_p(source.data_ptr())
    assert probe().probe_copy_without_peer_access(to, 1, origin, 0, ctypes.c_size_t(source.nbytes)) == 0
    torch.cuda.synchronize()
    assert target.tolist() == list(range(100))


@on_both
def test_the_sanitizer_hears_of_each_block() -> None:
    import torch.cuda._gpu_trace as trace

    made: list[int] = []
    freed: list[int] = []
    torch._C._activate_gpu_trace()
    trace.register_callback_for_memory_allocation(made.append)
    trace.register_callback_for_memory_deallocation(freed.append)
    assert [cycle().start] == made == freed
