#!/usr/bin/env python3
"""Checks the manual against the code: its C++ compiles, its reference is whole, and the pages that code names exist."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
REFERENCE = "docs/reference.md"

FENCE = re.compile(r"^[ \t]*```(\S*)\n(.*?)^[ \t]*```$", re.MULTILINE | re.DOTALL)
OTHER_LANGUAGES = {"", "cmake", "json", "python", "sh"}
INCLUDES = re.compile(r"(?:[ \t]*(?:#.*)?\n)*")

# The headers' own plumbing.
INTERNAL_MACROS = {
    f"CACHING_ALLOCATOR_{name}"
    for name in ("BEGIN_NAMESPACE", "END_NAMESPACE", "FACTORY", "NULL_STREAM", "PROBING_OVERLAY", "STREAM_ABI")
}
INTERNAL_NAMES = {"PoolOf", "Field"}
# The members that the standard library, Thrust and cuda::mr dictate, and document.
DICTATED = re.compile(
    r"operator\b.*|~.*|(de)?allocate(_a?sync)?|destroy|get_property|default_queries"
    r"|(value|size|difference)_type|propagate_on_.*"
)
DICTATED_FOR_THRUST = {"pointer", "const_pointer", "reference", "const_reference"}
CTAGS = [
    "ctags-universal",
    "--output-format=json",
    "--fields=+an",
    "--kinds-C++=+p-dn",  # With prototypes, and without macros and namespaces.
    "--extras=-{anonymous}",
    "--map-C++=+.cuh",
    "-DCACHING_ALLOCATOR_FACTORY(name,kind,make)=void name();",
    *(f"-DCACHING_ALLOCATOR_{name}=" for name in ("BEGIN_NAMESPACE", "END_NAMESPACE", "STREAM_ABI")),
    "-f-",
]

Finding = tuple[Path, int, str]
Name = tuple[Path, int, str, str]  # Where it is, its spelling, and the reference's section for it: "" for any.


def matches(pattern: str, file: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(file.read_text(errors="replace").splitlines(), 1):
        yield from ((number, found) for found in re.findall(pattern, line))


def as_program(snippet: str) -> str:
    """A snippet is a whole program, or else includes followed by a namespace or by statements."""
    if "int main(" in snippet:
        return snippet
    rest = INCLUDES.sub("", snippet, count=1)
    includes = snippet.removesuffix(rest)
    # On the snippet's own lines, so that the compiler's line numbers are the page's.
    return snippet if rest.startswith("namespace ") else f"{includes}void Snippet() {{ {rest}}}\n"


def compile_snippet(page: Path, line: int, snippet: str) -> str:
    """Gives the compiler's errors. The library is the one beside this script."""
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "snippet.cu")
        context = "" if "int main(" in snippet else '#include ".ci/snippet_context.cuh"\n'
        source.write_text(f'{context}#line {line} "{page}"\n{as_program(snippet)}')
        command = [os.environ.get("CUDACXX", "nvcc"), "-std=c++17", "-ptx", "-rdc=true", f"-I{HERE.parent}"]
        command += [f"-I{HERE.parent}/tests/dropin/double", str(source), "-o", f"{scratch}/snippet.ptx"]
        result = subprocess.run(command, check=False, capture_output=True, text=True)
    return result.stdout + result.stderr if result.returncode != 0 else ""


def check_snippets(root: Path) -> Iterator[Finding]:
    for page in sorted([*root.glob("*.md"), *root.glob("docs/**/*.md")]):
        text = page.read_text()
        for fence in FENCE.finditer(text):
            line = text.count("\n", 0, fence.start()) + 1
            if fence[1] == "cpp":
                if errors := compile_snippet(page, line + 1, fence[2]):
                    yield page, line, f"this snippet does not compile; see also .ci/snippet_context.cuh\n{errors}"
            elif fence[1] not in OTHER_LANGUAGES:
                yield page, line, f"unknown language {fence[1]}: mark C++ and CUDA as cpp, so that they are compiled"


def declared_names(files: list[Path]) -> Iterator[Name]:
    output = subprocess.run([*CTAGS, *map(str, files)], check=True, capture_output=True, text=True).stdout
    tags = [json.loads(line) for line in output.splitlines()]
    for tag in tags:
        tag["full"] = "::".join(filter(None, [tag.get("scope"), tag["name"]]))
    hidden = {tag["full"] for tag in tags if tag.get("access") in ("private", "protected") and tag["kind"] != "member"}
    for tag in tags:
        name, scope = tag["name"], tag.get("scope", "")
        is_hidden = tag.get("access") in ("private", "protected") or scope in hidden or "detail" in scope.split("::")
        is_dictated = DICTATED.fullmatch(name) or (scope.startswith("Thrust") and name in DICTATED_FOR_THRUST)
        # The alpaka class's nested types are CMS's own, and come with its interface.
        is_cms_type = scope.startswith("AlpakaCachingAllocator") and tag["kind"] != "function"
        if not (is_hidden or is_dictated or is_cms_type or name in INTERNAL_NAMES):
            yield Path(tag["path"]), tag["line"], name, "Options" if scope == "Options" else ""


def public_names(root: Path) -> Iterator[Name]:
    library = root / "caching_allocator"
    files = sorted(file for file in library.rglob("*") if file.suffix in (".hpp", ".cuh", ".h", ".cpp", ".py"))
    # The namespace decides, and not the folder: adapters/detail/ has public constants.
    yield from declared_names([file for file in files if file.suffix != ".cpp"])
    for file in files:
        for line, name in matches(r'"(CACHING_ALLOCATOR_\w+)"', file):
            yield file, line, name, "Environment variables"
        for line, name in matches(r"^#.*?\b(CACHING_ALLOCATOR_\w+)", file):
            if name not in INTERNAL_MACROS:
                yield file, line, name, "Macros"
    for file in [*root.glob("CMakeLists.txt"), *root.glob("cmake/*.cmake")]:
        for line, name in matches(r"(?:option\(|set\((?=.* CACHE (?!INTERNAL)))(CACHING_ALLOCATOR_\w+)", file):
            yield file, line, name, "CMake"


def check_reference(root: Path) -> Iterator[Finding]:
    text = FENCE.sub(lambda block: f"`{block[2].strip()}`", (root / REFERENCE).read_text())
    sections = {"": text} | {section.partition("\n")[0]: section for section in text.split("\n## ")[1:]}
    listed = {title: re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", body))) for title, body in sections.items()}
    for file, line, name, section in public_names(root):
        if name not in listed.get(section, []):
            yield file, line, f"`{name}` is missing from {REFERENCE}" + (f", under {section}" if section else "")


def check_mentions(root: Path) -> Iterator[Finding]:
    """Comments and messages name pages too, where no checker of links looks."""
    tracked = subprocess.run(["git", "ls-files", "-z"], cwd=root, check=True, capture_output=True, text=True).stdout
    for file in (root / name for name in tracked.split("\0")[:-1] if not name.endswith((".md", "manual_test.py"))):
        for line, page in matches(r"\bdocs/[\w/-]+\.md\b", file):
            if not (root / page).is_file():
                yield file, line, f"there is no {page}"


CHECKS = {"reference": check_reference, "mentions": check_mentions, "snippets": check_snippets}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=CHECKS)
    parser.add_argument("root", type=Path, nargs="?", default=HERE.parent)
    arguments = parser.parse_args()
    root = arguments.root.resolve()
    findings = [found for name, check in CHECKS.items() if arguments.only in (None, name) for found in check(root)]
    for file, line, message in findings:
        print(f"{file.relative_to(root)}:{line}: {message}")
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
