#!/usr/bin/env bash
# Usage: baseline_test.sh ALLOCATOR_BENCH
# The program's baseline must be a copy of this release that caches nothing. The two copies then have the same names
# and version, so they differ in one run only if the build has kept them apart.
set -euo pipefail

out=$("$1" --runtime simulated --baseline --workload pairs,pixel --memory device --threads 1 --seconds 0.001 --repeats 2)
echo "$out"
shows() { grep -Eq -- "$1" <<<"$out" || { echo "FAILED: the output lacks: $1" >&2 && exit 1; }; }

# A block of each size, against the largest alone.
shows '^  hardened .* 1.05 MB$'
shows '^  baseline .* 524 kB$'
for variant in hardened hardened-attached; do shows "^pairs +device +1  $variant( +[0-9.]+){4}"; done
for variant in hardened-fine hardened-waiting; do shows "^pixel +device +1  $variant( +[0-9.]+){4}"; done
shows '^[0-9] of 6 medians are below 0.95'

# The flags that it offers for a second look measure that case alone.
read -r -a flags < <(grep -m 1 -o -e '--baseline .* --allocator [a-z-]*' <<<"$out")
out=$("$1" --runtime simulated "${flags[@]}" --seconds 0.001 --repeats 1)
shows '^[01] of 1 medians'

# The heap has a twin too, and the baseline takes a limit.
out=$("$1" --runtime simulated --baseline --workload pairs,graph-limit --memory device --threads 1 --allocator heap \
  --seconds 0.001 --repeats 1 --runs 1)
shows '^pairs +device +1  heap( +[0-9.]+){4}'
shows '^  tries +baseline-heap +[0-9]'

# The probes of long calls run ours beside its twin, and CUB.
out=$("$1" --runtime simulated --baseline --workload full-cache --allocator hardened,cub --runs 1)
for subject in hardened baseline cub; do shows "^  allocate_max_us@full +$subject +[0-9]"; done
