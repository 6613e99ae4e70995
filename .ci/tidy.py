#!/usr/bin/env python3
"""Runs clang-tidy on the given files, with the flags of a configured build folder.

clang-tidy cannot read that folder's compile_commands.json by itself: it holds nvcc's options and unity files.

Most of its time goes into the headers, which are much the same for neighbouring files. So the files in a target's
unity build are checked together, and one by one only if that finds something.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compile_commands import Compilation, flags_to_skip_engine, is_unity, read_compilations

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


def language_flags(file: Path, build: Path) -> list[str]:
    toolkit = (build / "cuda-toolkit-root.txt").read_text().strip()
    cccl = ["-isystem", f"{toolkit}/include/cccl"]
    if file.suffix not in (".cu", ".cuh"):
        return ["-xc++", *cccl]
    return ["-xcuda", "--cuda-host-only", "-nocudalib", "-Wno-unknown-cuda-version", f"--cuda-path={toolkit}", *cccl]


def has_own_checks(file: Path) -> bool:
    return any((folder / ".clang-tidy").exists() for folder in file.parents if ROOT in folder.parents)


class Checker:
    def __init__(self, build: Path) -> None:
        self.build = build
        self.compilations = {source: each for each in read_compilations(build) for source in each.sources}

    def group(self, files: list[Path]) -> list[list[Path]]:
        """The largest groups come first, so that no core is left with one at the end."""
        groups: dict[Path, list[Path]] = {}
        for file in files:
            compiled = self.compilations[file].file if file in self.compilations else file
            joins = is_unity(compiled) and not has_own_checks(file)
            groups.setdefault(compiled.parent if joins else file, []).append(file)
        return sorted(groups.values(), key=len, reverse=True)

    def count_clean(self, files: list[Path]) -> int:
        if len(files) > 1:
            if self.clean_together(files):
                return len(files)
            print(f"clang-tidy: checking {files[0].name} and its {len(files) - 1} neighbours one by one", flush=True)
        return sum(self.clean_alone(file) for file in files)

    def clean_together(self, files: list[Path]) -> bool:
        """Joins the texts, since some checks pass over included files. An #undef lets the next repeat an #include."""
        with tempfile.TemporaryDirectory() as scratch:
            joined = Path(scratch) / files[0].name
            joined.write_bytes(b"\n#undef NEXT_FILE\n".join(file.read_bytes() for file in files))
            folders = sorted({f"--extra-arg=-iquote{file.parent}" for file in files})
            return self.run(files, str(joined), f"--config-file={ROOT}/.clang-tidy", *folders).returncode == 0

    def clean_alone(self, file: Path) -> bool:
        result = self.run([file], str(file))
        if result.returncode != 0:
            print(f"{result.stdout}{result.stderr}clang-tidy failed on {file}", flush=True)
        return result.returncode == 0

    def run(self, files: list[Path], *arguments: str) -> "subprocess.CompletedProcess[str]":
        """Runs clang-tidy with the compiler's flags for the first of the files."""
        model = files[0]
        command = [shutil.which("clang-tidy-22") or "clang-tidy", "--quiet", *arguments, "--", f"-I{ROOT}"]
        command += [f"-isystem{ROOT}/tests/dropin/double"]  # Stands in for alpaka.
        if not has_own_checks(model):  # Those checks follow calls into the engine.
            command += flags_to_skip_engine(files)
        command += preprocessor_flags(self.nearest(model).command) + language_flags(model, self.build)
        return subprocess.run(command, check=False, capture_output=True, text=True)

    def nearest(self, file: Path) -> Compilation:
        """A header, or a source that a script compiles, borrows the flags of its nearest neighbour."""
        return self.compilations[max(self.compilations, key=lambda source: len(os.path.commonpath([source, file])))]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-j", "--jobs", type=int, default=1)
    parser.add_argument("build", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()

    checker = Checker(arguments.build)
    files = sorted({file.resolve() for file in arguments.files})
    with ThreadPoolExecutor(arguments.jobs) as pool:
        clean = sum(pool.map(checker.count_clean, checker.group(files)))
    print(f"clang-tidy: {clean} of {len(files)} files are clean")
    return 0 if clean == len(files) else 1


if __name__ == "__main__":
    sys.exit(main())
