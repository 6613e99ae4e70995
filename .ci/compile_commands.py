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


def sources_of(file: Path) -> list[Path]:
    if file.parent.name != "Unity":
        return [file.resolve()]
    return [Path(name).resolve() for name in re.findall(r'#include "(.+)"', file.read_text())]


def read_compilations(build: Path) -> list[Compilation]:
    database = build / "compile_commands.json"
    if not database.is_file():
        raise SystemExit(f"{build} has no compile_commands.json; configure it with CMake first")
    return [
        Compilation(sources_of(Path(entry["file"])), shlex.split(entry["command"]), Path(entry["directory"]))
        for entry in json.loads(database.read_text())
    ]
