#!/usr/bin/env python3
"""Times torch.empty and a training step with our allocator and with PyTorch's own, in processes that take turns."""

import argparse
import functools
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import caching_allocator_torch
import torch
import torch._dynamo  # The first optimizer imports it, which would take seconds in each child.


def median_microseconds(call: Callable[[], object], calls: int) -> float:
    times = []
    for _ in range(10):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / calls * 1e6)
    return statistics.median(times[1:])  # The first loop warms up.


def training_step() -> Callable[[], None]:
    """Its kernels are short, so that the CPU's share shows."""
    layers = [layer for _ in range(8) for layer in (torch.nn.Linear(1024, 1024), torch.nn.Tanh())]
    model = torch.nn.Sequential(*layers).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs = torch.randn(256, 1024, device="cuda")

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), inputs).backward()
        optimizer.step()

    return step


def measure(ours: bool, calls: int) -> dict[str, float]:
    if ours:
        caching_allocator_torch.install()
    empty = functools.partial(torch.empty, dtype=torch.uint8, device=torch.device("cuda", 0))
    return {
        "torch.empty, 4 KiB": median_microseconds(lambda: empty(4 << 10), calls),
        "torch.empty, 4 MiB": median_microseconds(lambda: empty(4 << 20), calls),
        "training step": median_microseconds(training_step(), max(calls // 200, 1)),
    }


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=positive, default=5, help="processes for each allocator")
    parser.add_argument("--calls", type=positive, default=20000, help="calls of torch.empty in a timed loop")
    arguments = parser.parse_args()

    runs: dict[bool, list[dict[str, float]]] = {False: [], True: []}
    for ours in [False, True] * arguments.rounds:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
            runs[ours].append(child.submit(measure, ours, arguments.calls).result())
        times = "; ".join(f"{name}: {value:.2f}" for name, value in runs[ours][-1].items())
        allocator = "ours" if ours else "PyTorch's"
        print(f"Round {len(runs[ours])}, {allocator}, in microseconds: {times}", flush=True)

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; median microseconds (lowest to highest)")
    for name in runs[True][0]:
        own, mine = ([run[name] for run in runs[ours]] for ours in (False, True))
        spreads = [f"{statistics.median(each):.2f} ({min(each):.2f} to {max(each):.2f})" for each in (own, mine)]
        ratio = statistics.median(mine) / statistics.median(own)
        # A process can be slow for all its life with either allocator, and the medians then mislead.
        ratios = f"ratio {ratio:.3f}, of the lowest {min(mine) / min(own):.3f}"
        print(f"{name}: PyTorch's {spreads[0]}, ours {spreads[1]}, {ratios}")


if __name__ == "__main__":
    main()
