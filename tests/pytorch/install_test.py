"""Installing the allocator, the process's life with it, and what it refuses."""

import ctypes
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path

import caching_allocator_torch
import pytest
import torch
from support import IS_SIMULATED, MIB, before_install, block, in_child, on_both, on_ours, process


@before_install
def test_every_route_to_an_allocator_leads_to_ours() -> None:
    assert caching_allocator_torch.usage() == (0, 0)
    caching_allocator_torch.install()
    assert not torch.cuda.is_initialized()
    held = [block(MIB), torch.UntypedStorage(MIB, device="cuda")]
    caching_allocator_torch.install()
    assert torch.cuda.get_allocator_backend() == "caching_allocator"
    assert caching_allocator_torch.usage().live_bytes == torch.accelerator.memory_allocated() == 2 * MIB
    held.clear()
    assert caching_allocator_torch.usage().cached_bytes == caching_allocator_torch.usage(-1).cached_bytes >= 2 * MIB
    assert caching_allocator_torch.usage(1) == (0, 0)
    torch.accelerator.empty_cache()
    assert caching_allocator_torch.usage() == (0, 0)


@pytest.mark.parametrize("options", ["", "segments=1"])
@before_install
def test_installing_starts_nothing_so_a_forked_child_can_use_cuda(options: str) -> None:
    os.environ["CACHING_ALLOCATOR_OPTIONS"] = options
    caching_allocator_torch.install()
    caching_allocator_torch.usage()
    assert not (IS_SIMULATED and process.simulated_has_started())
    assert in_child(lambda: (block(MIB).nbytes, caching_allocator_torch.usage().cached_bytes > 0), ours=False) == (
        MIB,
        True,
    )


@before_install
def test_installing_too_late_changes_nothing() -> None:
    block(1)
    with pytest.raises(RuntimeError, match=r"Call install\(\) before anything uses CUDA"):
        caching_allocator_torch.install()
    assert torch.cuda.get_allocator_backend() == "native"


def test_another_pytorch_is_refused_at_import(tmp_path: Path) -> None:
    copy = shutil.copytree(Path(caching_allocator_torch.__file__).parent, tmp_path / "built_for_another")
    (copy / "torch_version.txt").write_text("2.10.0+cu130\n")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ImportError) as raised:
        patch.syspath_prepend(tmp_path)
        __import__("built_for_another")
    assert f"built for PyTorch 2.10.0+cu130, but this is {torch.__version__}" in str(raised.value)


@on_both
def test_a_tensor_gives_a_new_thread_a_context() -> None:
    context = ctypes.c_void_p()

    def work() -> None:
        block(64 * MIB)
        ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context))

    torch.cuda.init()
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert context.value is not None


@on_ours
def test_forked_workers_may_drop_inherited_tensors() -> None:
    held = [block(MIB)]
    loader = torch.utils.data.DataLoader(
        range(8), batch_size=4, num_workers=1, multiprocessing_context="fork", worker_init_fn=lambda _: held.clear()
    )
    assert [batch.cuda().tolist() for batch in loader] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert torch.cuda.memory_allocated() == MIB


EXITS_WITH_TENSORS = """
import torch, caching_allocator_torch
caching_allocator_torch.install()
kept = torch.empty(1 << 20, device="cuda")
kept.record_stream(torch.cuda.Stream())
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    output = torch.zeros(8, device="cuda")
leaked = torch.cuda.caching_allocator_alloc(3 << 20)
try:
    torch.empty(1 << 42, device="cuda")
except torch.OutOfMemoryError:
    print("the end")
"""


def test_the_interpreter_exits_with_tensors_alive_and_the_environment_gets_its_reports() -> None:
    reports = {"CACHING_ALLOCATOR_REPORT_LEAKS": "1", "CACHING_ALLOCATOR_REPORT_OUT_OF_MEMORY": "1"}
    command = [sys.executable, "-c", EXITS_WITH_TENSORS]
    result = subprocess.run(command, env=os.environ | reports, check=False, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "the end\n"), result.stderr
    failure, _, leaks = result.stderr.partition("at exit")
    assert "the GPU is out of memory" in failure
    assert "3 MiB" in leaks


def graph_trees() -> None:
    torch._C._cuda_beginAllocateCurrentThreadToPool(0, torch.cuda.graph_pool_handle())


@pytest.mark.parametrize(
    ("feature", "advice"),
    [
        (torch.cuda.MemPool, "graph_pool_handle"),
        (graph_trees, "cudagraph_trees = False"),
        (torch.cuda.memory_snapshot, "CACHING_ALLOCATOR_TRACE"),
        (torch.cuda.memory._record_memory_history, "CACHING_ALLOCATOR_TRACE"),
        (lambda: torch.cuda.memory.caching_allocator_enable(False), "CACHING_ALLOCATOR_NO_CACHE"),
        (lambda: block(1).untyped_storage()._share_cuda_(), "segments=1"),
    ],
)
@on_ours
def test_what_is_unsupported_says_so_at_once(feature: Callable[[], object], advice: str) -> None:
    torch.cuda.init()
    with pytest.raises(NotImplementedError, match=f"caching_allocator does not support .*{advice}"):
        feature()
    torch.cuda.memory._record_memory_history(None)
    torch.cuda.memory.caching_allocator_enable(True)
    assert torch.arange(4).cuda().tolist() == [0, 1, 2, 3]
    assert process.cudaPeekAtLastError() == 0


@before_install
def test_pytorchs_own_switch_turns_the_cache_off() -> None:
    os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    caching_allocator_torch.install()
    block(MIB)
    assert torch.cuda.max_memory_reserved() == MIB
    assert torch.cuda.memory_reserved() == 0
