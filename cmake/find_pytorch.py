"""Prints this interpreter's PyTorch as a CMake list: its folder, its version and its CUDA's. Fails if there is none."""

import importlib.util
import runpy
import sys
from pathlib import Path

# Importing it would take seconds, and load every library of CUDA's.
spec = importlib.util.find_spec("torch")
if spec is None or spec.origin is None:
    sys.exit(1)
folder = Path(spec.origin).parent
versions = runpy.run_path(str(folder / "version.py"))
print(folder, versions["__version__"], versions["cuda"], sep=";")
