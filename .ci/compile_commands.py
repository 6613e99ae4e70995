"""Reads a build folder's compile_commands.json, and sees through its unity files."""

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Compilation:
    sources: list[Path]
    command: list[str]
    folder: Path
    file: Path  # The source, or the unity file.


def is_unity(file: Path) -> bool:
    return file.parent.name == "Unity"


def sources_of(file: Path) -> list[Path]:
    if not is_unity(file):
        return [file.resolve()]
    return [Path(name).resolve() for name in re.findall(r'#include "(.+)"', file.read_text())]


def flags_to_skip_engine(sources: list[Path]) -> list[str]:
    """caching_allocator.cpp has the engine checked once. Another source needs it only to name its parts."""
    return [] if any(b"detail::" in source.read_bytes() for source in sources) else ["-DCACHING_ALLOCATOR_COMPILED"]


def read_compilations(build: Path) -> list[Compilation]:
    database = build / "compile_commands.json"
    if not database.is_file():
        raise SystemExit(f"{build} has no compile_commands.json; configure it with CMake first")
    entries = [(Path(entry["file"]), entry) for entry in json.loads(database.read_text())]
    return [
        Compilation(sources_of(file), shlex.split(entry["command"]), Path(entry["directory"]), file)
        for file, entry in entries
    ]
