#!/usr/bin/env python3
"""Times torch.empty and a training step with our allocator and with PyTorch's own, in processes that take turns."""

import argparse
import contextlib
import functools
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor

import caching_allocator_torch
import torch
import torch._dynamo  # The first optimizer imports it, which would take seconds in each child.

Times = dict[str, float]  # Microseconds, by case.

LOOPS = 20  # Of each case in each process.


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


def warm_up_on(cpu: int) -> None:
    """Autograd's thread hands over to ours at each step, which takes far longer between some cores than others."""
    time_loops(1)
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), {cpu})


def measure(processes: int, calls: int) -> list[tuple[Times, Times]]:
    """PyTorch's times and ours. All the processes take short turns, so that the machine's drift affects them alike."""
    fork = multiprocessing.get_context("fork")
    cpu = max(os.sched_getaffinity(0))
    with contextlib.ExitStack() as stack:
        installs = [None, caching_allocator_torch.install] * processes
        children = [stack.enter_context(ProcessPoolExecutor(1, fork, install)) for install in installs]
        for started in [child.submit(warm_up_on, cpu) for child in children]:
            started.result()
        turns = [[child.submit(time_loops, calls).result() for child in children] for _ in range(LOOPS)]
    times = [medians(each) for each in zip(*turns, strict=True)]
    return list(zip(times[::2], times[1::2], strict=True))


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--processes", type=positive, default=5, help="for each allocator")
    parser.add_argument("--calls", type=positive, default=5000, help="calls of torch.empty in a timed loop")
    arguments = parser.parse_args()

    pairs = measure(arguments.processes, arguments.calls)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; medians of the processes")
    own, ours = (medians(each) for each in zip(*pairs, strict=True))
    for name in own:
        ratios = [mine[name] / theirs[name] for theirs, mine in pairs]
        ratio = f"ratio {statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})"
        print(f"{name}: PyTorch's {own[name]:.2f} microseconds, ours {ours[name]:.2f}, {ratio}")


if __name__ == "__main__":
    main()
