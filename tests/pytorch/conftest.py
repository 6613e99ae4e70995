import os

import pytest
import torch
from support import IS_SIMULATED, in_child

SKIPPED = 77


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "whole_gpu: it fills the GPU or reads its free memory, so nothing else may run")


def pytest_sessionstart() -> None:
    # Some releases of transformers fetch kernels while they load a local model. The tests use no network.
    os.environ.update(HF_HUB_OFFLINE="1", USE_HUB_KERNELS="0")
    if not IS_SIMULATED and not in_child(torch.cuda.is_available, ours=False):
        pytest.exit("there is no GPU", returncode=SKIPPED)


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    """A run that is cut short never reaches pytest's own summary."""
    if report.failed:
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}\n{report.capstderr}", flush=True)
