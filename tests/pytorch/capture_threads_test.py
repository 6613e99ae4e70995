"""One thread frees a tensor, as Python's collector may, while another captures a graph."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import MIB, addresses, before_call, block, in_child, limit_memory, needs_simulator, on_both, on_ours

SIZE = 12 * MIB
survivors: list[object] = []  # Of failed captures. Freeing them would call the allocator.


class HeldFree:
    """Frees tensors on a thread of its own, which stops if it comes to a certain call of CUDA's."""

    def __init__(self, free: Callable[[], object], call: str, stream: torch.cuda.Stream | None = None) -> None:
        self.was_held = False
        self._stopped, self._released = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._free, args=(free, call, stream), daemon=True)

    def start(self) -> None:
        self._thread.start()
        self._stopped.wait()

    def finish(self) -> None:
        self._released.set()
        self._thread.join()

    @contextlib.contextmanager
    def finishing_if_waited_for(self) -> Iterator[None]:
        """Nothing shows that a thread is waiting. One that does not wait is long past when the timer ends."""
        timer = threading.Timer(1, self._released.set)
        timer.start()
        yield
        timer.cancel()
        self.finish()

    def _free(self, free: Callable[[], object], call: str, stream: torch.cuda.Stream | None) -> None:
        with torch.cuda.stream(stream), before_call(call, self._hold):
            free()
        self._stopped.set()

    def _hold(self) -> None:
        self.was_held = True
        self._stopped.set()
        self._released.wait()


def on_another_thread(job: Callable[[], object]) -> None:
    with ThreadPoolExecutor(1) as thread:
        thread.submit(job).result()


def fork_while_held(held: HeldFree, childs_job: Callable[[], object]) -> None:
    held.start()
    try:
        assert held.was_held
        in_child(childs_job, ours=False, patience=10)
    finally:
        held.finish()


def earlier_graph() -> tuple[torch.cuda.CUDAGraph, torch.cuda.Stream, list[torch.Tensor]]:
    """Also gives the stream that it was captured on, and its outputs."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    with torch.cuda.graph(graph, stream=stream):
        outputs = [block(SIZE).zero_()]
    return graph, stream, outputs


def finish_and_replay(graph: torch.cuda.CUDAGraph) -> None:
    block(SIZE).zero_()
    graph.capture_end()
    graph.replay()
    torch.cuda.synchronize()


def fail_a_capture(allocates: bool) -> None:
    source, graph = block(8), torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        survivors.append(source.clone() if allocates else source.zero_())
        with pytest.raises(RuntimeError, match="captur"):
            torch.cuda.current_stream().synchronize()
        with pytest.raises(RuntimeError, match="captur"):
            graph.capture_end()
    survivors.extend([source, graph])


@needs_simulator
@on_both
def test_a_free_just_before_cuda_begins_to_capture() -> None:
    first, stream, outputs = earlier_graph()
    graph, free = torch.cuda.CUDAGraph(), HeldFree(outputs.clear, "cudaEventRecord")
    with torch.cuda.stream(stream):
        with before_call("cudaStreamBeginCapture", free.start):
            graph.capture_begin(first.pool())
        free.finish()
        finish_and_replay(graph)
    assert torch.cuda.memory_allocated() < SIZE


@needs_simulator
@on_ours
def test_the_start_of_a_capture_waits_for_a_free_under_way() -> None:
    first, stream, outputs = earlier_graph()
    graph, free = torch.cuda.CUDAGraph(), HeldFree(outputs.clear, "cudaEventRecord")
    free.start()
    assert free.was_held
    with torch.cuda.stream(stream):
        with free.finishing_if_waited_for():
            graph.capture_begin(first.pool())
        finish_and_replay(graph)


@needs_simulator
@on_both
def test_a_free_just_before_a_capture_ends() -> None:
    _first, stream, outputs = earlier_graph()
    source, free = block(8), HeldFree(outputs.clear, "cudaUserObjectCreate")
    with torch.cuda.graph(torch.cuda.CUDAGraph(), stream=stream):
        source.zero_()
        free.start()
    free.finish()
    assert torch.cuda.memory_allocated() < SIZE


@needs_simulator
@on_ours
def test_the_end_of_a_capture_waits_for_a_free_by_a_thread_that_takes_part() -> None:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        source, free = block(8), HeldFree([block(SIZE)].clear, "cudaUserObjectCreate", stream)
        graph.capture_begin()
        source.zero_()
        free.start()
        assert free.was_held
        with free.finishing_if_waited_for():
            graph.capture_end()


@on_both
def test_a_thread_that_takes_part_reuses_its_temporaries() -> None:
    """As autograd's threads do."""
    stream = torch.cuda.Stream()
    temporaries: list[range] = []

    def work() -> None:
        with torch.cuda.stream(stream):
            temporaries.extend(addresses(block(SIZE).zero_()) for _ in range(4))

    with torch.cuda.graph(torch.cuda.CUDAGraph(), stream=stream):
        on_another_thread(work)
    assert len(set(temporaries)) == 1


@on_ours
def test_another_threads_free_is_put_off_until_the_capture_ends_and_still_checked() -> None:
    source, raw = block(8), torch.cuda.caching_allocator_alloc(SIZE)
    stale = block(SIZE).data_ptr()

    def free_well_and_badly() -> None:
        torch.cuda.caching_allocator_delete(raw)
        for pointer in (raw, stale):
            with pytest.raises(RuntimeError, match="invalid device pointer"):
                torch.cuda.caching_allocator_delete(pointer)

    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        source.zero_()
        on_another_thread(free_well_and_badly)
        assert torch.cuda.memory_allocated() > SIZE
    assert torch.cuda.memory_allocated() < SIZE


@on_ours
def test_frees_that_were_put_off_make_way_when_memory_runs_out() -> None:
    limit_memory(10 * SIZE)
    source = block(8)
    with torch.cuda.graph(torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
        source.zero_()
        on_another_thread(lambda: [block(SIZE).nbytes for _ in range(30)])
    assert torch.cuda.memory_allocated() < SIZE


@needs_simulator
@on_ours
def test_a_thread_that_runs_out_waits_for_the_frees_that_another_is_finishing() -> None:
    limit_memory(5 * SIZE)
    # The free of a tensor with two streams makes this call before it takes any lock of the engine's.
    source, side, first = block(8), torch.cuda.Stream(), HeldFree(torch.cuda.empty_cache, "cuCtxGetCurrent")
    with torch.cuda.graph(torch.cuda.CUDAGraph(), capture_error_mode="thread_local"):
        source.zero_()
        on_another_thread(lambda: [block(SIZE).record_stream(side) for _ in range(4)])
        first.start()
        assert first.was_held
        with first.finishing_if_waited_for():
            on_another_thread(lambda: block(2 * SIZE).nbytes)


@pytest.mark.parametrize("call", ["allocate", "free", "empty_cache"])
@on_ours
def test_frees_go_on_once_the_thread_whose_capture_failed_calls_again(call: str) -> None:
    small, first, second = [block(8)], [block(SIZE)], [block(SIZE)]
    fail_a_capture(allocates=False)
    on_another_thread(first.clear)
    if call == "allocate":
        small.append(block(8))
    elif call == "free":
        small.clear()
    else:
        torch.cuda.empty_cache()
    assert torch.cuda.memory_allocated() < 2 * SIZE
    on_another_thread(second.clear)
    assert torch.cuda.memory_allocated() < SIZE


@pytest.mark.parametrize("allocates", [False, True])
@on_ours
def test_frees_go_on_although_the_thread_whose_capture_failed_is_gone(allocates: bool) -> None:
    on_another_thread(lambda: fail_a_capture(allocates))
    block(SIZE)
    if not allocates:  # For all that the allocator has seen, that capture may be about to start.
        torch.cuda.empty_cache()
    assert torch.cuda.memory_allocated() < SIZE


@needs_simulator
@on_ours
def test_a_child_that_was_forked_during_a_capture_may_drop_tensors() -> None:
    """Another thread has the adapter's lock at the fork."""
    inherited, free = [block(SIZE)], HeldFree([block(SIZE)].clear, "cuStreamIsCapturing")
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        inherited[0].zero_()
        fork_while_held(free, inherited.clear)


@needs_simulator
@on_ours
def test_a_child_that_was_forked_as_a_capture_began_may_drop_a_graph_and_its_outputs() -> None:
    """Another thread has the lock of the graph pools at the fork."""
    inherited = list(earlier_graph())
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def begin_and_end() -> None:
        graph.capture_begin()
        finish_and_replay(graph)

    fork_while_held(HeldFree(begin_and_end, "cudaStreamBeginCapture", stream), inherited.clear)
