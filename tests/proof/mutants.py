"""The steps of tests/mutate: make faulty copies of the headers, and run the tests that were built on each."""

import argparse
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mutations import MUTATIONS, Mutation

HEADERS = Path(__file__).resolve().parents[2] / "caching_allocator"
CONTROL = Mutation("unmutated", "the headers as they are", [])
SUITES = ["sharing", "delays", "states", "contexts", "model", "schedules", "faults", "random"]  # Cheapest first.
PATIENCE_SECONDS = 300


class MutationError(Exception):
    pass


def mutate(mutation: Mutation) -> dict[str, str]:
    """Returns the text of every header. Line breaks and indentation play no part in matching."""
    headers = {str(path.relative_to(HEADERS)): path.read_text() for path in HEADERS.rglob("*.hpp")}
    for file, old, new in mutation.edits:
        pattern = r"\s+".join(re.escape(word) for word in old.split())
        matches = list(re.finditer(pattern, headers.get(file, "")))
        if len(matches) != 1:
            raise MutationError(f"{mutation.name} no longer applies: {file} has {len(matches)} matches of `{old}`")
        headers[file] = headers[file][: matches[0].start()] + new + headers[file][matches[0].end() :]
    return headers


def check(mutations: list[Mutation]) -> None:
    complaints = []
    for mutation in mutations:
        try:
            mutate(mutation)
        except MutationError as error:
            complaints.append(str(error))
    if complaints:
        raise MutationError("\n".join([*complaints, "Bring tests/proof/mutations.py up to date."]))


def plant(build: Path, mutations: list[Mutation]) -> None:
    """Leaves unchanged files alone, so that a second run builds nothing."""
    check(mutations)
    copies = build / "mutants"
    for stale in set(copies.glob("*")) - {copies / mutation.name for mutation in mutations}:
        shutil.rmtree(stale)
    for mutation in mutations:
        wanted = {copies / mutation.name / HEADERS.name / file: text for file, text in mutate(mutation).items()}
        for stale in set((copies / mutation.name).rglob("*.hpp")) - set(wanted):
            stale.unlink()
        for path, text in wanted.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists() or path.read_text() != text:
                path.write_text(text)


def first_failure(program: Path) -> str | None:
    """Which suite fails and the last thing that it says, or None if all pass."""
    for suite in SUITES:
        command = [str(program), f"[{suite}]", "--abort", "--rng-seed", "1", "--reporter", "compact"]
        try:
            result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=False)
        except subprocess.TimeoutExpired as error:
            raise MutationError(f"{program.name} hangs in [{suite}]; a test should say what is wrong") from error
        if result.returncode != 0:
            return f"[{suite}] {explain(result.stdout, result.stderr)}"
    return None


def explain(stdout: str, stderr: str) -> str:
    if gave_up := re.search(r"FAILED: (.*)", stderr):
        return gave_up[1]
    if breach := re.search(r"failed: explicitly with (.*?)'\n", stdout, re.DOTALL):
        return re.split(r"' and '|\n", breach[1])[-1]
    assertion = re.search(r"failed: (.*?)(?: for:| with \d|\n)", stdout)
    return assertion[1] if assertion else "the program ended abnormally"


def judge(build: Path, mutations: list[Mutation]) -> None:
    survivors = []
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        programs = [build / "bin" / f"mutant-{mutation.name}" for mutation in mutations]
        for mutation, failure in zip(mutations, pool.map(first_failure, programs), strict=True):
            if mutation is CONTROL:
                if failure is not None:
                    pool.shutdown(cancel_futures=True)
                    raise MutationError(f"the unmutated headers fail: {failure}")
                print(f"{mutation.name:32} passes", flush=True)
                continue
            print(f"{mutation.name:32} {failure or 'SURVIVED'}", flush=True)
            if failure is None:
                survivors.append(mutation.name)
    if survivors:
        raise MutationError(f"no test catches: {', '.join(survivors)}")
    print(f"Caught {len(mutations) - 1} of {len(mutations) - 1} mutants")


def select(names: list[str]) -> list[Mutation]:
    if unknown := set(names) - {mutation.name for mutation in MUTATIONS}:
        raise MutationError(f"no such mutation: {', '.join(sorted(unknown))}; see tests/mutate --list")
    return [CONTROL, *(mutation for mutation in MUTATIONS if not names or mutation.name in names)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    steps = parser.add_subparsers(dest="step", required=True)
    steps.add_parser("list")
    steps.add_parser("check")
    for name in ("plant", "judge"):
        step = steps.add_parser(name)
        step.add_argument("build", type=Path)
        step.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    if arguments.step == "list":
        print("\n".join(f"{mutation.name:32} {mutation.fault}" for mutation in MUTATIONS))
    elif arguments.step == "check":
        check(MUTATIONS)
        print(f"All {len(MUTATIONS)} mutations apply")
    else:
        {"plant": plant, "judge": judge}[arguments.step](arguments.build, select(arguments.names))


if __name__ == "__main__":
    try:
        main()
    except MutationError as failure:
        sys.exit(f"tests/mutate: {failure}")
