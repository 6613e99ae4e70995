"""CUDA graphs and their pools. Values travel by copies, which the simulator makes too."""

import pytest
import torch
from support import (
    MIB,
    addresses,
    block,
    comes_true,
    in_child,
    limit_memory,
    on_both,
    on_ours,
    overlap,
    stalled,
    waits_for,
)

SIZE = 12 * MIB


def filled(value: int) -> torch.Tensor:
    return torch.full((SIZE,), value, dtype=torch.uint8).cuda()


def is_all(tensor: torch.Tensor, value: int) -> bool:
    return bool((tensor.cpu() == value).all())


def capture_relay(source: torch.Tensor, target: torch.Tensor, pool: object = None) -> torch.cuda.CUDAGraph:
    """The graph passes the source through a chain of temporaries."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool):
        temporary = source
        for _ in range(8):
            temporary = temporary.clone()
        target.copy_(temporary)
        del temporary
    return graph


def is_kept_from_others(memory: range) -> bool:
    torch.cuda.synchronize()
    others = [block(SIZE) for _ in range(16)]
    return not any(overlap(addresses(other), memory) for other in others)


def empty_cache_down_to(size: int) -> None:
    """CUDA tells of a graph's end on a thread of its own, so one call may not be enough."""

    def is_small_enough() -> bool:
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        return bool(torch.cuda.memory_reserved() <= size)

    assert comes_true(is_small_enough, 10), f"{torch.cuda.memory_reserved()} bytes stay reserved"


@on_both
def test_a_graph_reuses_its_temporaries_and_keeps_them() -> None:
    source, target = filled(1), filled(0)
    before = torch.cuda.memory_reserved()
    graph = capture_relay(source, target)
    assert torch.cuda.memory_reserved() - before <= 3 * SIZE
    torch.cuda.empty_cache()
    bystanders = [filled(2) for _ in range(4)]
    graph.replay()
    assert is_all(target, 1)
    assert all(is_all(bystander, 2) for bystander in bystanders)


@pytest.mark.parametrize("outputs", ["none", "kept"])
def test_32_graphs_in_one_pool_take_at_most_twice_what_pytorch_does(outputs: str) -> None:
    def job() -> int:
        source, target = filled(1), filled(0)
        before = torch.cuda.memory_reserved()
        pool, graphs, kept = torch.cuda.graph_pool_handle(), [], []
        for batch in range(32, 0, -1):
            size = SIZE * batch // 32
            graphs.append(torch.cuda.CUDAGraph())
            with torch.cuda.graph(graphs[-1], pool=pool):
                target[:size] = source[:size].clone().clone()
                if outputs == "kept":
                    kept.append(target[: size // 8].clone())
        for graph in reversed(graphs):
            graph.replay()
        assert all(is_all(output, 1) for output in [target, *kept])
        return int(torch.cuda.memory_reserved() - before)

    assert 0 < in_child(job, ours=True) <= 2 * in_child(job, ours=False)


@on_both
def test_graphs_of_different_pools_share_nothing() -> None:
    graphs, temporaries = [torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()], []
    for graph in graphs:
        with torch.cuda.graph(graph):
            temporaries.append(addresses(block(SIZE).zero_()))
    assert not overlap(*temporaries)


@pytest.mark.parametrize("is_freed_in_capture", [False, True])
@on_both
def test_an_output_that_is_freed_later_serves_the_pools_next_graph(is_freed_in_capture: bool) -> None:
    first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(first):
        outputs = [block(SIZE).zero_()]
    memory = addresses(outputs[0])
    if not is_freed_in_capture:
        outputs.clear()
    with torch.cuda.graph(second, pool=first.pool()):
        outputs.clear()
        assert addresses(block(SIZE).zero_()) == memory


@on_both
def test_a_pool_keeps_its_memory_until_its_last_graph_is_gone() -> None:
    source, target = filled(1), filled(0)
    writer, reader = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(writer):
        middle = source.clone()
    with torch.cuda.graph(reader, pool=writer.pool()):  # It neither allocates nor frees.
        target.copy_(middle)
    writer.replay()
    memory = addresses(middle)
    del writer, middle
    assert is_kept_from_others(memory)
    torch.cuda.empty_cache()
    reader.replay()
    assert is_all(target, 1)
    del reader, source, target
    empty_cache_down_to(0)


@on_both
def test_an_output_needs_no_record_of_the_stream_that_reads_it() -> None:
    source, target = filled(1), filled(0)
    graph, reading = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph):
        output = source.clone()
    graph.replay()
    torch.cuda.synchronize()
    with stalled(reading):
        with torch.cuda.stream(reading):
            target.copy_(output)
        memory = addresses(output)
        del output, graph
        others = [block(SIZE) for _ in range(16)]
        assert not any(overlap(addresses(other), memory) for other in others)
    torch.cuda.synchronize()
    assert is_all(target, 1)


@on_ours
def test_an_output_that_outlives_its_pool_keeps_only_itself_and_is_freed_after_a_wait() -> None:
    graph, reading = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph):
        outputs = [block(SIZE).zero_()]
        block(20 * SIZE).zero_()
    del graph
    empty_cache_down_to(10 * SIZE)
    assert waits_for(reading, outputs.clear)


@on_both
def test_a_pool_with_no_graph_makes_way_when_memory_runs_out() -> None:
    limit_memory(30 * SIZE)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        block(20 * SIZE).zero_()
    with pytest.raises(torch.OutOfMemoryError):
        block(20 * SIZE)
    del graph
    block(20 * SIZE)


@on_both
def test_a_kept_graph_has_its_memory_before_and_between_instantiations() -> None:
    source, target = filled(1), filled(0)
    graph = torch.cuda.CUDAGraph(keep_graph=True)
    with torch.cuda.graph(graph):
        temporary = source.clone()
        target.copy_(temporary)
    memory = addresses(temporary)
    del temporary
    for _ in range(2):
        assert is_kept_from_others(memory)
        graph.instantiate()
    graph.replay()
    assert is_all(target, 1)


@on_both
def test_a_stream_outside_the_capture_does_not_get_the_pools_memory() -> None:
    graph, outside = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph, capture_error_mode="relaxed"):
        temporary = addresses(block(SIZE).zero_())
        with torch.cuda.stream(outside):
            assert not overlap(addresses(block(SIZE)), temporary)


@on_both
def test_an_older_tensor_may_be_freed_during_a_capture() -> None:
    source, target, garbage = filled(1), filled(0), [block(SIZE), block(8)]
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        garbage.append(block(SIZE))
    with torch.cuda.graph(graph, stream=stream):
        source.record_stream(stream)
        garbage.clear()
        target.copy_(source.clone())
    graph.replay()
    assert is_all(target, 1)


@on_ours
def test_a_failed_capture_leaves_the_allocator_usable() -> None:
    source, target = filled(1), filled(0)
    with pytest.raises(RuntimeError, match="captur"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        source.clone()
        torch.cuda.current_stream().synchronize()
    first = capture_relay(source, target)
    before = torch.cuda.memory_reserved()
    second = capture_relay(source, target, first.pool())
    assert torch.cuda.memory_reserved() <= before
    second.replay()
    assert is_all(target, 1)
