#!/usr/bin/env python3
"""Shows that manual.py accepts a sound manual, and reports each kind of fault at its line."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

HEADER = "caching_allocator/options.hpp"
ENGINE = "caching_allocator/detail/a.hpp"
SOUND_TREE = {
    HEADER: """// See docs/reference.md.
CACHING_ALLOCATOR_BEGIN_NAMESPACE
namespace detail { struct Plumbing { int pipe; }; }
struct Options { bool heap; };
class Allocator {
 public:
  using value_type = int;
  CACHING_ALLOCATOR_STREAM_ABI void Trim() {}
 private:
  struct Secret { int part; };
};
CACHING_ALLOCATOR_END_NAMESPACE
""",
    ENGINE: 'namespace detail { struct Engine { const char* a = getenv("CACHING_ALLOCATOR_DEBUG"); }; }\n',
    "CMakeLists.txt": 'option(CACHING_ALLOCATOR_INSTALL "" ON)\n',
    "README.md": "```sh\nnot C++\n```\n",
    "docs/reference.md": """# Reference
`Allocator::Trim()`, and Prose.
## Options
`Options`, `heap`
## Environment variables
`CACHING_ALLOCATOR_DEBUG`
## CMake
`CACHING_ALLOCATOR_INSTALL`
""",
}
# A file, the text that is added to it, and what the report says.
FAULTS = [
    (HEADER, "class Label {};", "`Label` is missing"),
    (HEADER, "int Prose();", "`Prose` is missing"),
    (HEADER, "struct Allocator { void Reserve(); };", "`Reserve` is missing"),
    (HEADER, "struct Options { bool Trim; };", "`Trim` is missing .* under Options"),
    (HEADER, "CACHING_ALLOCATOR_FACTORY(make_one, A, B)", "`make_one` is missing"),
    (HEADER, "#ifdef CACHING_ALLOCATOR_FAST\n#endif", "`CACHING_ALLOCATOR_FAST` is missing .* under Macros"),
    (ENGINE, "inline constexpr int kAlignment = 1;", "`kAlignment` is missing"),
    (ENGINE, 'namespace detail { auto b = getenv("CACHING_ALLOCATOR_INSTALL"); }', "under Environment variables"),
    ("CMakeLists.txt", 'option(CACHING_ALLOCATOR_NEW "" ON)', "`CACHING_ALLOCATOR_NEW` is missing .* under CMake"),
    ("CMakeLists.txt", 'set(CACHING_ALLOCATOR_DIR "" CACHE PATH "")', "`CACHING_ALLOCATOR_DIR` is missing"),
    (ENGINE, "// See docs/gone.md.", "there is no docs/gone.md"),
    ("README.md", "```cuda\nint a;\n```", "unknown language cuda"),
    ("README.md", "```cpp\nint main() { return bytes; }\n```", "does not compile"),
    ("docs/dev/a.md", "  ```cpp\n  allocator.DeviceFree(bytes);\n  ```", "does not compile"),
]


def check(tree: dict[str, str]) -> tuple[int, list[str]]:
    with tempfile.TemporaryDirectory() as root:
        for name, text in tree.items():
            Path(root, name).parent.mkdir(parents=True, exist_ok=True)
            Path(root, name).write_text(text)
        subprocess.run("git init --quiet && git add .", shell=True, cwd=root, check=True)
        command = [sys.executable, str(Path(__file__).with_name("manual.py")), root]
        result = subprocess.run(command, check=False, capture_output=True, text=True)
    return result.returncode, (result.stdout + result.stderr).splitlines()


class ManualTest(unittest.TestCase):
    def test_a_sound_tree_passes(self) -> None:
        self.assertEqual(check(SOUND_TREE | {"docs/a.md": "```cpp\nallocator.DeviceFree(device_data);\n```"}), (0, []))

    def test_each_fault_is_reported_at_its_line(self) -> None:
        for name, added, message in FAULTS:
            with self.subTest(file=name, added=added):
                before = SOUND_TREE.get(name, "")
                status, report = check(SOUND_TREE | {name: f"{before}{added}\n"})
                self.assertEqual(status, 1)
                self.assertRegex(report[0], f"^{name}:{len(before.splitlines()) + 1}: .*{message}")


if __name__ == "__main__":
    unittest.main()
