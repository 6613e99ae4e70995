#!/usr/bin/env bash
# Usage: replay_command_test.sh ALLOCATOR_BENCH
# What the replay says, and how it exits, when a trace is large for the GPU.
set -euo pipefail

bench=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# Replays one allocation of that many GiB, and expects that status and a line that matches.
expect() {
  local bytes=$(($1 << 30)) wanted=$2 pattern=$3 status=0
  shift 3
  printf '%s\n' Thread,Time,Action,Pointer,Size,Stream "1,1766707200,allocate,0x10,$bytes,0" \
    "1,1766707202.5,free,0x10,$bytes,0" | "$bench" replay - "$@" >"$scratch/out" 2>&1 || status=$?
  if [[ $status == "$wanted" ]] && grep -Eq -- "$pattern" "$scratch/out"; then return; fi
  echo "FAILED: replay $*: status $status; wanted $wanted and: $pattern" >&2
  cat "$scratch/out" >&2
  exit 1
}

expect 3 0 '^2 rows over 2.50 s, replayed on a GPU of 64 GiB'
expect 3 0 '^caching_allocator::Options device_options = caching_allocator::HeapOptions\(\);$'
expect 3 0 '^CACHING_ALLOCATOR_OPTIONS="device.heap=1,device.max_cached_bytes=none,device.max_cached_fraction=1"$'
CACHING_ALLOCATOR_OPTIONS=max_total_bytes=1G expect 3 0 '^\* hardened +heap '
echo kept >"$scratch/trace.csv"
CACHING_ALLOCATOR_TRACE=$scratch/trace.csv CACHING_ALLOCATOR_NO_CACHE=1 expect 3 0 '^\* hardened +heap '
[[ $(<"$scratch/trace.csv") == kept ]] || { echo "FAILED: the replay wrote over the trace" >&2 && exit 1; }
expect 40 0 'max_cached_bytes = std::size_t\{64\} << 30;' --bins 2,8,36,fine
expect 70 2 '^allocator-bench: Device 0: every setting ran out of memory: .* 70 GiB .* only 64 GiB' \
  --html "$scratch/page.html"
grep -q 'out of memory' "$scratch/page.html"

for size in 80G 80Gi; do expect 70 0 'on a GPU of 80 GiB' --gpu-memory "$size"; done
expect 3 0 'max_cached_bytes = std::size_t\{4608\} << 20;' --gpu-memory '4.5 GiB' --bins 2,8,32
expect 3 2 'the GPU has only 2 GiB \(--gpu-memory' --gpu-memory 2g
for size in 24 2T lots '' -8G; do
  expect 3 2 "--gpu-memory must be a size from 1M to 1T, such as 512M or 24G, not '$size'" --gpu-memory "$size"
done
for runtime in cuda contexts; do expect 3 2 'not a real one' --gpu-memory 8G --runtime $runtime; done
