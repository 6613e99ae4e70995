#!/usr/bin/env bash
# Usage: reports_test.sh simulated|cuda LEAKY_MODULES LEAKY_CUB_CLIENT
# What an operator reads when a program leaks. Two of the runs take all of the GPU's memory for a moment.
set -euo pipefail

runtime=$1
modules=$2
client=$3

fail() {
  printf 'FAILED: %s\n%s\n' "$1" "$output" >&2
  exit 1
}

# Runs a program with one word, and expects that status.
run() {
  local status=0
  output=$("$1" "$runtime" "$2" 2>&1) || status=$?
  if [[ $status == 77 ]]; then exit 77; fi
  [[ $status == "$3" ]] || fail "$1 $2 ended with $status"
}

says() { grep -E -- "$1" <<<"$output" || fail "no line matches: $1"; }

top_stack_is_the_leaks() {
  local offsets functions
  offsets=$(sed -n '/call stack 1 of/,/call stack 2 of/p' <<<"$output" | grep -F "$client" | grep -o ' 0x[0-9a-f]*')
  functions=$(addr2line --functions --demangle --exe "$client" <<<"${offsets// /}")
  if grep -q KeepGeometry <<<"$functions" || ! grep -m 1 LeakTracks <<<"$functions"; then
    fail "the top call stack is not the leak's: $functions"
  fi
}

run "$modules" run-out 1
says 'the GPU is out of memory; .*; largest holders: "tracking" [0-9.]+ GiB in [0-9]+ blocks, "geometry" 1 GiB in 1 block'

run "$modules" leak 0
[[ -z $output ]] || fail "nobody asked for a report"
CACHING_ALLOCATOR_REPORT_LEAKS=1 run "$modules" leak 0
says 'leaks at exit: pinned memory has 1 MiB live in 1 block'
says ' 1 MiB +1 +1 MiB .*  tracking$'
says 'no leaks at exit: no block of device memory is live'

for story in buffer adapter cms; do
  CACHING_ALLOCATOR_OPTIONS=report_out_of_memory=1,call_stacks=1 run "$modules" "$story" 1
  says 'exceed the hard limit, max_total_bytes; .*; largest holders: "tracking" 2 MiB in 1 block; the top call' >/dev/null
  says ' 2 MiB +1 +2 MiB .*  tracking$' >/dev/null
done

export CACHING_ALLOCATOR_CALL_STACKS=1
CACHING_ALLOCATOR_REPORT_OUT_OF_MEMORY=1 run "$client" forever 1
says 'cannot allocate [0-9]+ bytes of device memory on device 0: the GPU is out of memory$'
top_stack_is_the_leaks
CACHING_ALLOCATOR_REPORT_LEAKS=1 run "$client" once 0
says "leaks at the allocator's end: device 0 has 3.5 GiB live in 3 blocks"
top_stack_is_the_leaks
