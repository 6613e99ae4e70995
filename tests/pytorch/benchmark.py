#!/usr/bin/env python3
"""Times torch.empty and a training step with our allocator and with PyTorch's own.

The two take short turns in one process, since one process can be a tenth slower than the next with either.
"""

import functools
import statistics
import time
from collections.abc import Callable

import caching_allocator_torch
import torch
from support import probe

Call = Callable[[], object]

ROUNDS = 7  # Each has new tensors, whose addresses affect the time too.
TURNS = 15  # Of each allocator in a round.


def empty(size: int) -> Call:
    allocate = functools.partial(torch.empty, dtype=torch.uint8, device=torch.device("cuda", 0))
    return lambda: allocate(size)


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


def microseconds(call: Call, count: int) -> float:
    call()  # The other allocator has had the CPU's caches.
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count * 1e6


def run_round(make: Callable[[], Call], count: int, swap: Call) -> tuple[float, float]:
    """Our allocator is in use before and after. Gives the median of PyTorch's times, and of ours over those."""
    ours = make()
    swap()
    theirs = make()
    times, ratios = [], []
    for _ in range(TURNS):
        times.append(microseconds(theirs, count))
        swap()
        ratios.append(microseconds(ours, count) / times[-1])
        swap()
    swap()
    return statistics.median(times), statistics.median(ratios)


def main() -> None:
    swap = probe().probe_swap_allocator
    swap()
    caching_allocator_torch.install()
    torch.cuda.init()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; medians of {ROUNDS} rounds")
    cases: list[tuple[str, Callable[[], Call], int]] = [
        ("torch.empty, 4 KiB", functools.partial(empty, 4 << 10), 2000),
        ("torch.empty, 4 MiB", functools.partial(empty, 4 << 20), 2000),
        ("training step", training_step, 10),
    ]
    for name, make, count in cases:
        times, ratios = zip(*(run_round(make, count, swap) for _ in range(ROUNDS)), strict=True)
        ratio = f"{statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})"
        print(f"{name}: PyTorch's own takes {statistics.median(times):.2f} microseconds, and ours {ratio} of that")


if __name__ == "__main__":
    main()
