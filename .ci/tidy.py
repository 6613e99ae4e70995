#!/usr/bin/env python3
"""Runs clang-tidy on the given files, with the flags of a configured build folder.

clang-tidy cannot read that folder's compile_commands.json by itself: it holds nvcc's options and unity files.
"""

import argparse
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compile_commands import read_compilations

ROOT = Path(__file__).resolve().parent.parent


def preprocessor_flags(command: list[str]) -> list[str]:
    """Keeps the options that decide what a file means. g++, nvcc and clang spell them alike."""
    flags = ["-std=c++17"]
    words = iter(command)
    for word in words:
        if word in ("-isystem", "-include"):
            flags += [word, next(words)]
        elif word.startswith("-isystem="):
            flags += word.split("=", 1)
        elif word.startswith(("-I", "-D", "-U", "-std=")):
            flags.append(word)
    return flags


def read_flags(build: Path) -> dict[Path, list[str]]:
    return {source: preprocessor_flags(each.command) for each in read_compilations(build) for source in each.sources}


def language_flags(file: Path, build: Path) -> list[str]:
    toolkit = (build / "cuda-toolkit-root.txt").read_text().strip()
    cccl = ["-isystem", f"{toolkit}/include/cccl"]
    if file.suffix not in (".cu", ".cuh"):
        return ["-xc++", *cccl]
    return ["-xcuda", "--cuda-host-only", "-nocudalib", "-Wno-unknown-cuda-version", f"--cuda-path={toolkit}", *cccl]


def check(file: Path, build: Path, flags: dict[Path, list[str]]) -> bool:
    # A header, or a source that a script compiles, borrows the flags of its nearest neighbour.
    nearest = file if file in flags else max(flags, key=lambda source: len(os.path.commonpath([source, file])))
    command = [shutil.which("clang-tidy-22") or "clang-tidy", "--quiet", str(file), "--", f"-I{ROOT}"]
    command += flags[nearest] + language_flags(file, build)
    result = subprocess.run(command, check=False, capture_output=True, text=True)
    if result.returncode != 0:
        print(f"{result.stdout}{result.stderr}clang-tidy failed on {file}", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-j", "--jobs", type=int, default=1)
    parser.add_argument("build", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()

    flags = read_flags(arguments.build)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        clean = list(pool.map(lambda file: check(file.resolve(), arguments.build, flags), arguments.files))
    print(f"clang-tidy: {sum(clean)} of {len(clean)} files are clean")
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main())
