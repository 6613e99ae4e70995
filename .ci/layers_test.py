#!/usr/bin/env python3
"""Shows that layers.py accepts a sound tree, and reports each kind of breach at its line."""

import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

DETAIL = "caching_allocator/detail"
SOUND_TREE = {
    "caching_allocator/options.hpp": "",
    "caching_allocator/device_allocator.hpp": '#include "detail/pool/a.hpp"\n',
    f"{DETAIL}/base/a.hpp": '#include <unistd.h>\n#include "../../options.hpp"\n',
    f"{DETAIL}/gpu/a.hpp": '#include "../base/a.hpp"\nauto a = cudaFree(p), b = cuInit(0);\n',
    f"{DETAIL}/upstream/a.hpp": "#include <cuda_runtime_api.h>\n#include <mutex>\n",
    f"{DETAIL}/cache/a.hpp": "cudaError_t (*f)(cudaStream_t);\nCUresult r; auto e = cudaError_t(cudaSuccess);\n",
    f"{DETAIL}/debug/a.hpp": '// cudaFree(p)\n/* cuInit(0)\n*/ Log("cudaFree(%p)", \'"\');\n',
    f"{DETAIL}/pool/a.hpp": '#include "../gpu/a.hpp"\n#include "b.hpp"\n',
    f"{DETAIL}/pool/b.hpp": "",
    "stress/harness/trial/a.hpp": "",
    "stress/harness/scenarios/a.hpp": '#include "stress/harness/trial/a.hpp"\n',
}
# A file, the line that is added to it, and what the report says.
BREACHES = [
    (f"{DETAIL}/gpu/a.hpp", '#include "../upstream/a.hpp"', "lies above"),
    (f"{DETAIL}/cache/a.hpp", f"#  include <{DETAIL}/debug/a.hpp>", "lies above"),
    (f"{DETAIL}/base/inner/a.hpp", '#include "../../pool/a.hpp"', "lies above"),
    (f"{DETAIL}/pool/a.hpp", '#include "../../device_allocator.hpp"', "lies above"),
    (f"{DETAIL}/gpu/a.hpp", "#include <pthread.h>", "the system's pthread.h"),
    (f"{DETAIL}/debug/a.hpp", "#include <sys/syscall.h>", "the system's sys/syscall.h"),
    (f"{DETAIL}/debug/a.hpp", "auto e = ::cudaEventRecord (event);", "call cudaEventRecord"),
    (f"{DETAIL}/base/a.hpp", "auto e = Retry(1'000, cudaFree, 2'000);", "call cudaFree"),
    (f"{DETAIL}/pool/a.hpp", "auto e = cudaOfALaterToolkit();", "call cudaOfALaterToolkit"),
    (f"{DETAIL}/upstream/a.hpp", "auto f = &cuMemMap;", "call cuMemMap"),
    (f"{DETAIL}/loose.hpp", "", "in no layer"),
    ("stress/harness/trial/a.hpp", '#include "stress/harness/scenarios/a.hpp"', "must not include"),
]


def check(tree: dict[str, str], without: str = "") -> tuple[int, list[str]]:
    with tempfile.TemporaryDirectory() as root:
        for name, text in tree.items():
            Path(root, name).parent.mkdir(parents=True, exist_ok=True)
            Path(root, name).write_text(text)
        if without:
            shutil.rmtree(Path(root, without))
        command = [sys.executable, str(Path(__file__).with_name("layers.py")), root]
        result = subprocess.run(command, check=False, capture_output=True, text=True)
    return result.returncode, (result.stdout + result.stderr).splitlines()


class LayersTest(unittest.TestCase):
    def test_a_sound_tree_passes(self) -> None:
        self.assertEqual(check(SOUND_TREE), (0, []))

    def test_each_breach_is_reported_once_at_its_line(self) -> None:
        for name, added, message in BREACHES:
            with self.subTest(file=name, added=added):
                before = SOUND_TREE.get(name, "")
                status, report = check(SOUND_TREE | {name: before + added})
                self.assertEqual((status, len(report)), (1, 1), report)
                self.assertRegex(report[0], f"^{name}:{len(before.splitlines()) + 1}: .*{message}")

    def test_a_missing_folder_is_reported(self) -> None:
        for folder in (f"{DETAIL}/cache", "stress/harness/scenarios"):
            self.assertEqual(check(SOUND_TREE, without=folder), (1, [f"{folder}:1: this folder is missing"]))


if __name__ == "__main__":
    unittest.main()
