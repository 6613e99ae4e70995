#!/usr/bin/env bash
# Usage: round_trip_test.sh ALLOCATOR_BENCH RUNTIME
# A trace of the pixel workload must replay to the peaks of requested bytes that the traced allocators counted.
set -euo pipefail

bench=$1
runtime=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

peaks() { grep -o 'peak requested [1-9][0-9]* bytes'; }

traced=$("$bench" record "$scratch/pixel.csv" --runtime "$runtime" --threads 4 --seconds 0.1 | peaks)
[[ $(wc -l <<<"$traced") == 2 ]]
for threads in keep merge; do
  replayed=$("$bench" replay "$scratch/pixel.csv" --runtime "$runtime" --threads "$threads" --bins 2,8,30 | peaks)
  printf 'traced:\n%s\nreplayed with --threads %s:\n%s\n' "$traced" "$threads" "$replayed"
  [[ $replayed == "$traced" ]]
done
