#!/usr/bin/env python3
"""Passes a build's sources through another host compiler, with the same flags, for its diagnostics alone."""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compile_commands import Compilation, flags_to_skip_engine, read_compilations


def compiles(compilation: Compilation, compiler: str) -> bool:
    command = list(compilation.command)
    with tempfile.TemporaryDirectory() as scratch:
        command[command.index("-o") + 1] = f"{scratch}/object.o"
        if compilation.sources[0].suffix == ".cu":
            command += ["-ccbin", compiler, "-Xcompiler=-fsyntax-only"]
        else:
            command = [compiler, *command[1:], "-fsyntax-only", *flags_to_skip_engine(compilation.sources)]
        result = subprocess.run(command, cwd=compilation.folder, check=False, capture_output=True, text=True)
    print(result.stdout + result.stderr, end="", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-j", "--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--skip", type=Path, metavar="BUILD", help="leave out the sources that this build compiles")
    parser.add_argument("compiler")
    parser.add_argument("build", type=Path, help="a folder in which everything has been built")
    arguments = parser.parse_args()

    skipped = read_compilations(arguments.skip) if arguments.skip else []
    covered = {source for compilation in skipped for source in compilation.sources}
    wanted = [each for each in read_compilations(arguments.build) if not covered.issuperset(each.sources)]
    with ThreadPoolExecutor(arguments.jobs) as pool:
        clean = list(pool.map(lambda compilation: compiles(compilation, arguments.compiler), wanted))
    print(f"{arguments.compiler}: {sum(clean)} of {len(clean)} translation units compile")
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main())
