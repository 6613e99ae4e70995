#!/usr/bin/env bash
# Usage: overrun_test.sh PROGRAM. compute-sanitizer must miss the program's overrun, until the cache is switched off.
set -euo pipefail

if ! command -v compute-sanitizer >/dev/null || ! nvidia-smi >/dev/null 2>&1; then
  echo "skipped: needs a GPU and compute-sanitizer"
  exit 77
fi

CACHING_ALLOCATOR_NO_CACHE=0 compute-sanitizer --error-exitcode 1 "$1"
report=$(CACHING_ALLOCATOR_NO_CACHE=1 compute-sanitizer "$1" 2>&1) || true
grep 'Invalid __global__ write of size 1' <<<"$report"
