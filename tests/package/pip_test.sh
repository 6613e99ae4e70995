#!/usr/bin/env bash
# One pip install gives the PyTorch adapter, and each way in which it cannot is explained. Needs PyPI, and no GPU.
# Usage: pip_test.sh PYTHON, which has PyTorch and is left as it is.
set -euo pipefail
site=$("$1" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
# shellcheck source=tests/package/clients.sh
source "$(dirname "$0")/clients.sh"

make_repository "$root"
"$1" -m venv user
packages=$(user/bin/python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')
install() { user/bin/pip install --no-cache-dir "git+file://$work/origin"; }

refuses() {
  if install >log 2>&1; then fail "it was installed, where we expected: $1"; fi
  tr -s ' \n' ' ' <log | grep -qF -- "$1" || fail "the refusal does not say '$1': $(<log)"
}

# pretend VERSION CUDA: the user has a PyTorch that says so of itself.
pretend() {
  mkdir -p "$packages/torch"
  touch "$packages/torch/__init__.py"
  printf '__version__ = "%s"\ncuda = %s\n' "$1" "$2" >"$packages/torch/version.py"
}

refuses 'pip install --no-build-isolation'
pretend 2.10.0 '"13.0"' && refuses 'needs PyTorch 2.11'
pretend 2.11.0+cpu None && refuses 'needs a PyTorch that was built for CUDA'
pretend 2.11.0+cu118 '"11.8"' && refuses 'was built for CUDA 11.8, but the toolkit is'
rm -r "$packages/torch"

echo "$site" >"$packages/pytorch.pth"
install
backend=$(user/bin/python -c 'import caching_allocator_torch, torch
caching_allocator_torch.install()
print(torch.cuda.get_allocator_backend())')
[[ $backend == caching_allocator ]] || fail "PyTorch's allocator is '$backend'"
