#!/usr/bin/env python3
"""Times torch.empty and a training step with our allocator and with PyTorch's own, in processes that take turns."""

import argparse
import functools
import multiprocessing
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor

import caching_allocator_torch
import torch
import torch._dynamo  # The first optimizer imports it, which would take seconds in each child.

Times = dict[str, float]  # Microseconds, by case.

LOOPS = 20  # Of each case in each process. The first warms up.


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


@functools.cache
def cases() -> dict[str, tuple[Callable[[], object], int]]:
    """Each call, and about how many calls of torch.empty take as long."""
    empty = functools.partial(torch.empty, dtype=torch.uint8, device=torch.device("cuda", 0))
    return {
        "torch.empty, 4 KiB": (lambda: empty(4 << 10), 1),
        "torch.empty, 4 MiB": (lambda: empty(4 << 20), 1),
        "training step": (training_step(), 500),
    }


def time_loops(calls: int) -> Times:
    times = {}
    for name, (call, weight) in cases().items():
        count = max(calls // weight, 1)
        call()  # The other process has had the GPU and the CPU's caches.
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            call()
        torch.cuda.synchronize()
        times[name] = (time.perf_counter() - start) / count * 1e6
    return times


def medians(runs: Sequence[Times]) -> Times:
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]}


def run_round(calls: int) -> tuple[Times, Times]:
    """PyTorch's times and ours. The two processes take short turns, so that the machine's drift affects both."""
    fork = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(1, fork) as own, ProcessPoolExecutor(1, fork, caching_allocator_torch.install) as ours:
        turns = [[child.submit(time_loops, calls).result() for child in (own, ours)] for _ in range(LOOPS)]
    own_turns, our_turns = zip(*turns[1:], strict=True)
    return medians(own_turns), medians(our_turns)


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=positive, default=5, help="processes for each allocator")
    parser.add_argument("--calls", type=positive, default=5000, help="calls of torch.empty in a timed loop")
    arguments = parser.parse_args()

    rounds = []
    for number in range(1, arguments.rounds + 1):
        own, ours = run_round(arguments.calls)
        rounds.append((own, ours))
        times = "; ".join(f"{name}: {own[name]:.2f}, {ours[name]:.2f}" for name in own)
        print(f"Round {number}, PyTorch's and ours in microseconds: {times}", flush=True)

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; medians of the rounds")
    own, ours = (medians(each) for each in zip(*rounds, strict=True))
    for name in own:
        ratios = [mine[name] / theirs[name] for theirs, mine in rounds]
        ratio = f"ratio {statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})"
        print(f"{name}: PyTorch's {own[name]:.2f} microseconds, ours {ours[name]:.2f}, {ratio}")


if __name__ == "__main__":
    main()
