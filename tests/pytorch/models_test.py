"""Whole programs, each run with our allocator and with PyTorch's own.

The simulator's kernels compute nothing and it has no cuDNN. There, these show only that a program runs on our memory.
"""

import os
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import caching_allocator_torch
import pytest
import torch
from support import (
    IS_SIMULATED,
    MIB,
    PATIENCE_SECONDS,
    before_call,
    before_install,
    block,
    in_child,
    needs_gpu,
    needs_simulator,
    on_ours,
)

Program = Callable[[], torch.Tensor]
LONG_PATIENCE_SECONDS = 180  # For compiling, and for importing transformers.


def compare(program: Program, tolerance: float = 0, patience: float = PATIENCE_SECONDS) -> None:
    """The tolerance is for programs in which timings or the free memory choose the algorithms."""

    def run() -> tuple[list[float], str]:
        os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"  # Makes cuBLAS repeatable.
        os.environ["DISABLE_ADDMM_CUDA_LT"] = "1" if IS_SIMULATED else "0"
        torch.backends.cudnn.enabled = not IS_SIMULATED
        torch.backends.cudnn.allow_tf32 = False
        torch.manual_seed(0)
        result = program().detach().cpu().flatten()
        assert torch.cuda.max_memory_allocated() > 0
        assert IS_SIMULATED or (result.isfinite().all() and result.any())
        return result.tolist(), torch.cuda.get_allocator_backend()

    # Ours runs first, or it would find all that torch.compile makes in the cache.
    ours, backend = in_child(run, ours=True, patience=patience)
    theirs, _ = in_child(run, ours=False, patience=patience)
    assert backend == "caching_allocator"
    if not IS_SIMULATED:
        assert ours == pytest.approx(theirs, rel=tolerance, abs=tolerance)


def perceptron() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.Tanh(), torch.nn.Linear(256, 64)).cuda()


def train(model: torch.nn.Module, *shape: int) -> torch.Tensor:
    """Gives the losses, and then the last weights."""
    inputs = torch.randn(shape).cuda()
    results = []
    for _ in range(5):
        model.zero_grad()
        loss = torch.nn.functional.mse_loss(model(inputs), inputs)
        loss.backward()
        with torch.no_grad():
            for weights in model.parameters():
                weights.sub_(weights.grad, alpha=0.1)
        results.append(loss.detach().cpu().flatten())
    return torch.cat(results + [weights.detach().cpu().flatten() for weights in model.parameters()])


def train_by_graphs(model: torch.nn.Module, *shape: int) -> torch.Tensor:
    """PyTorch goes on without graphs where it cannot capture one."""
    graph = torch.cuda.CUDAGraph
    with mock.patch.object(graph, "replay", autospec=True, side_effect=graph.replay) as replay:
        result = train(model, *shape)
    assert replay.called, "no graph was captured and replayed"
    return result


def test_training() -> None:
    compare(lambda: train(perceptron(), 512, 64))


@needs_simulator
@before_install
def test_a_warm_training_step_records_no_event() -> None:
    """An event at each free would slow a step that is limited by the CPU."""
    os.environ.update(DISABLE_ADDMM_CUDA_LT="1", CACHING_ALLOCATOR_OPTIONS="decay_ms=never")
    caching_allocator_torch.install()
    torch.autograd.set_multithreading_enabled(False)  # The hook sees only this thread's calls.
    layers = [layer for _ in range(8) for layer in (torch.nn.Linear(1024, 1024), torch.nn.Tanh())]
    model, inputs = torch.nn.Sequential(*layers).cuda(), torch.zeros(256, 1024).cuda()

    def take_steps(count: int) -> None:
        for _ in range(count):
            model.zero_grad()
            torch.nn.functional.mse_loss(model(inputs), inputs).backward()

    take_steps(20)
    records: list[None] = []
    with before_call("cudaEventRecord", lambda: records.append(None)):
        take_steps(10)
    assert not records


def test_training_with_cudnn_benchmark() -> None:
    def program() -> torch.Tensor:
        torch.backends.cudnn.benchmark = True
        layers = torch.nn.Conv2d(8, 32, 3, padding=1), torch.nn.Tanh(), torch.nn.Conv2d(32, 8, 3, padding=1)
        return train(torch.nn.Sequential(*layers).cuda(), 16, 8, 64, 64)

    compare(program, tolerance=1e-3)


def test_graphed_callables() -> None:
    def program() -> torch.Tensor:
        samples = tuple((torch.randn(512, 64).cuda().requires_grad_(is_inner),) for is_inner in (False, True))
        return train_by_graphs(
            torch.nn.Sequential(*torch.cuda.make_graphed_callables((perceptron(), perceptron()), samples)), 512, 64
        )

    compare(program)


@pytest.mark.whole_gpu
@pytest.mark.parametrize("searches", [False, True])
def test_a_convolution_with_little_memory_to_spare(searches: bool, capsys: pytest.CaptureFixture[str]) -> None:
    def program() -> torch.Tensor:
        torch.backends.cudnn.benchmark = searches
        layer = torch.nn.Conv2d(128, 128, 5, padding=2).cuda().requires_grad_(False)
        images = torch.randn(16, 128, 56, 56).cuda()
        layer(images[:1, :, :8, :8])  # Starts the libraries while there is room for them.
        torch.cuda.empty_cache()
        hog = block(torch.cuda.mem_get_info()[0] - 96 * MIB)
        output = layer(images)
        del hog
        # Whether cuDNN wants more workspace than is left depends on its version and on the GPU.
        refusals = torch.cuda.memory_stats()["num_ooms"]
        verdict = f"fell back after {refusals} refused workspaces" if refusals else "did not need to fall back"
        print(f"\nThe convolution {verdict}: {torch.cuda.get_allocator_backend()}, {searches=}", flush=True)
        return output.cpu()[::5, ::5, ::5, ::5]

    with capsys.disabled():
        compare(program, tolerance=1e-2)


def test_loading_a_saved_model_with_device_map(tmp_path: Path) -> None:
    def save() -> None:
        transformers = pytest.importorskip("transformers")
        pytest.importorskip("accelerate")
        config = transformers.GPT2Config(vocab_size=100, n_positions=16, n_embd=32, n_layer=2, n_head=2)
        transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)

    def program() -> torch.Tensor:
        from transformers import AutoModelForCausalLM

        model = AutoModelForCausalLM.from_pretrained(tmp_path, device_map="cuda")
        assert model.device.type == "cuda"
        return model.lm_head.weight if IS_SIMULATED else model(torch.arange(16).cuda()[None]).logits

    in_child(save, ours=False, patience=LONG_PATIENCE_SECONDS)
    compare(program, patience=LONG_PATIENCE_SECONDS)


@needs_gpu
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_compiling(mode: str, tmp_path: Path) -> None:
    def program() -> torch.Tensor:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path)
        from torch._inductor import config

        config.compile_threads = 1
        config.triton.cudagraph_trees = False
        trainer = train_by_graphs if mode == "reduce-overhead" else train
        return trainer(torch.compile(perceptron(), mode=mode), 512, 64)

    compare(program, tolerance=1e-4, patience=LONG_PATIENCE_SECONDS)


@on_ours
def test_compiling_to_graph_trees_is_refused() -> None:
    compiled = torch.compile(torch.tanh, backend="cudagraphs")
    with pytest.raises(NotImplementedError, match="does not support CUDA graph trees"):
        compiled(torch.ones(8, device="cuda"))
