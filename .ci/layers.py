#!/usr/bin/env python3
"""Checks that includes point down the layers, that only gpu/ calls CUDA, and that only base/ includes the OS."""

import argparse
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

ENGINE = "caching_allocator/detail"
LAYERS = ["base", "gpu", "upstream", "cache", "debug", "pool"]  # Lowest first.
PLAIN_HEADERS = [f"caching_allocator/{name}.hpp" for name in ("version", "options", "statistics", "observer")]
CUDA_LAYER = "gpu"
OS_LAYER = "base"
# Outside the engine: a folder, and those that it must not include.
FORBIDDEN = {"stress/harness/trial": ["stress/harness/scenarios"]}

INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*([<"])([^>"]+)', re.MULTILINE)
COMMENT_OR_LITERAL = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\\n])+'""", re.DOTALL)
CUDA_NAME = re.compile(r"\b(cu(?:da)?[A-Z]\w*)(\s*\()?")
# The C++ library's headers have no suffix, so any other `.h` is the system's.
OS_HEADER = re.compile(r"(?!cuda|nvtx|driver_types).*\.h")

Finding = tuple[Path, int, str]


def runtime_functions() -> set[str]:
    """The names that tell a function passed as an argument from a constant, which is spelled alike."""
    nvcc = shutil.which("nvcc")
    headers = Path(nvcc).resolve().parent.parent.glob("targets/*/include/cuda_runtime_api.h") if nvcc else []
    for header in [*headers, Path("/usr/include/cuda_runtime_api.h")]:
        if header.is_file():
            return set(re.findall(r"CUDARTAPI\s+(cuda\w+)\s*\(", header.read_text()))
    raise SystemExit("cuda_runtime_api.h was not found: put the toolkit's nvcc on PATH")


def line_of(match: re.Match[str]) -> int:
    return match.string.count("\n", 0, match.start()) + 1


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def includes(root: Path, file: Path) -> Iterator[tuple[int, str, Path | None]]:
    """Yields each include's line, its spelling, and the project's file that it names, if any."""
    for match in INCLUDE.finditer(file.read_text()):
        folders = [file.parent, root] if match[1] == '"' else [root]
        found = [(folder / match[2]).resolve() for folder in folders if (folder / match[2]).is_file()]
        yield line_of(match), match[2], found[0] if found else None


def lies_in(root: Path, file: Path, places: list[str]) -> bool:
    return any(file.is_relative_to(root / place) for place in places)


def check_folders(root: Path) -> Iterator[Finding]:
    for place in [f"{ENGINE}/{layer}" for layer in LAYERS] + [*FORBIDDEN, *sum(FORBIDDEN.values(), [])]:
        if not (root / place).is_dir():
            yield root / place, 1, "this folder is missing"
    for entry in sorted((root / ENGINE).glob("*")):
        if entry.name not in LAYERS:
            yield entry, 1, "this is in no layer"


def check_includes(root: Path, file: Path, layer: str) -> Iterator[Finding]:
    allowed = [f"{ENGINE}/{lower}" for lower in LAYERS[: LAYERS.index(layer) + 1]] + PLAIN_HEADERS
    for line, name, target in includes(root, file):
        if target and not lies_in(root, target, allowed):
            yield file, line, f"{layer}/ must not include {name}, which lies above it"
        if not target and layer != OS_LAYER and OS_HEADER.fullmatch(name):
            yield file, line, f"only {OS_LAYER}/ may include the system's {name}"


def check_cuda_calls(file: Path, functions: set[str]) -> Iterator[Finding]:
    code = COMMENT_OR_LITERAL.sub(lambda match: " " + "\n" * match[0].count("\n"), file.read_text())
    for match in CUDA_NAME.finditer(code):
        name, is_called = match[1], bool(match[2])
        is_drivers = not name.startswith("cuda")  # The driver's types and constants begin with CU.
        if name in functions or is_drivers or (is_called and not name.endswith("_t")):
            yield file, line_of(match), f"only {CUDA_LAYER}/ may call {name}"


def check(root: Path) -> Iterator[Finding]:
    yield from check_folders(root)
    functions = runtime_functions()
    for layer in LAYERS:
        for file in files_in(root / ENGINE / layer):
            yield from check_includes(root, file, layer)
            if layer != CUDA_LAYER:
                yield from check_cuda_calls(file, functions)
    for folder, forbidden in FORBIDDEN.items():
        for file in files_in(root / folder):
            for line, name, target in includes(root, file):
                if target and lies_in(root, target, forbidden):
                    yield file, line, f"{folder} must not include {name}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, nargs="?", default=Path(__file__).parent.parent)
    root = parser.parse_args().root.resolve()
    findings = list(check(root))
    for file, line, message in findings:
        print(f"{file.relative_to(root)}:{line}: {message}")
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
