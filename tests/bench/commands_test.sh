#!/usr/bin/env bash
# Usage: commands_test.sh ALLOCATOR_BENCH
# Runs each command on the simulator, with good input and bad.
set -euo pipefail

# shellcheck source=tests/bench/checks.sh
source "$(dirname "$0")/checks.sh"

run --list
shows 'hardened-attached'

run --runtime simulated --threads 2 --seconds 0.001 --repeats 2 --json all.json --svg all.svg
for workload in pairs spaced-pairs steps pixel pixel-turns cross-thread shared-stream legacy-stream; do
  shows "^$workload +device +2 +[0-9]"
  shows "$workload, device" all.svg
done
shows '^  heap-attached +[0-9]'
shows '^  cub +90.6 MB'
shows '^  hardened-fine +66.0 MB'
shows '^pixel +device +2( +[0-9.]+){4}$'
shows '^  heap +[0-9.]+ MB +[0-9.]+ +[0-9.]+%$'
shows '^Ratios of the longest call'
shows '"format_version": 1' all.json
run chart all.json --svg again.svg
cmp all.svg again.svg
run chart all.json --workload steps --memory pinned --svg one.svg
[[ $(grep -c '<g ' one.svg) == 1 ]] || fail "one panel was asked for"

run --runtime simulated --workload pairs --memory device --allocator cub --threads 1 --budget 0.1
shows '^  cub .* 5 '

run --runtime simulated --workload pairs,spaced-pairs --memory device --allocator cub --seconds 0.001 --repeats 1
for workload in pairs spaced-pairs; do shows "^$workload, device memory, 64 threads"; done

run --runtime simulated --workload over-cap,per-thread,per-thread-ring,idle-pairs,pixel-framework,graph-loop \
  --allocator heap,heap-attached,cub,none --memory device --threads 1,4 --seconds 0.001 --repeats 1
for workload in over-cap idle-pairs pixel-framework; do shows "^$workload +device +4( +-){2}( +[0-9.]+){2} "; done
# Default streams and captured ones cannot be attached.
for case in 'per-thread +device +4' 'per-thread-ring +device +4' 'graph-loop +device +1'; do
  shows "^$case( +-){2} +[0-9.]+( +-){5}$"
done
refuses 'no case has' --runtime simulated --workload graph-loop --threads 2

run --runtime simulated --workload graph-miss,graph-limit,graph-memory --allocator hardened,cub --runs 1 --json graphs.json
shows '^  miss_us +cub( +[0-9.]+){3} +15$'
shows '^  successes +hardened +1000 '
shows '^  wrong_results +hardened +0 '
run chart graphs.json --workload graph-memory --allocator cub
shows '^  peak_blocks +cub +1 '
if grep -Eq 'hardened|graph-miss' out; then fail "only cub's graph-memory was asked for"; fi

run --runtime simulated --workload scaling --live-blocks 20000 --short-lived 1000 --streams 2,10 --seconds 0.001 \
  --repeats 1 --json scaling.json
shows '^  cub +1000 +[0-9.,]+ +1.05 MB'
# Bookkeeping stays flat: under 500 bytes a block, and under 100 kB however many threads have come and gone.
for blocks in 2000 20000; do shows "^  hardened +$blocks +[0-9.,]+ +[0-9.,]+ +[1-4][0-9]{2}$"; done
for threads in 100 1000; do shows "^  hardened +$threads .* MB +[0-9]{2}(\.[0-9])? kB$"; done
run chart scaling.json
for row in 'hardened +2' 'hardened +10' 'cub +10'; do shows "^  $row( +[0-9.]+){4}$"; done

run --runtime simulated --workload scaling-streams --allocator cub --streams 3 --seconds 0.001 --repeats 1
shows '^  cub +3( +[0-9.]+){4}$'
if grep -q 'Many live blocks' out; then fail "only the streams were asked for"; fi

run --runtime simulated --workload peaks,cold-start,pinned-miss,pairs --allocator heap,cub --threads 1 --seconds 0.001 \
  --repeats 1 --runs 1 --json peaks.json --peaks-svg peaks.svg
cell='[0-9.]+ \([0-9.]+\)'
shows '^ +random +random-8 +growing +phases +pixel-8 +cold-start +cold-start$'
shows "^  heap( +$cell){7}$"
shows "^  cub( +$cell){2} +2.02 \([0-9.]+\)( +$cell){3} +-$"
shows '^  heap +[0-9.]+ +[0-9.]+$'
shows '>heap</text>' peaks.svg
run chart peaks.json --peaks-svg again.svg
cmp peaks.svg again.svg
run chart peaks.json --workload growing --allocator cub
shows '^  cub +2.02 \([0-9.]+\)$'
if grep -q heap out; then fail "only cub was asked for"; fi

refuses 'needs both peaks and rates' --runtime simulated --workload peaks --peaks-svg peaks.svg
refuses 'both a peak and a rate' chart all.json --peaks-svg peaks.svg
refuses 'would be overwritten' chart peaks.json --peaks-svg peaks.json
refuses 'rmm-arena is unavailable: .*(build|cuda runtime)' --runtime simulated --allocator rmm-arena
refuses 'must be a whole number from 1 to 1000' --runs 0
refuses 'must be a whole number from 2 to' --streams 1
refuses 'must be a whole number from 1 to 1024' --threads 0
refuses 'must be a number from 0.001' --seconds nan
refuses 'not in' --workload pears
refuses 'needs the cuda runtime' --runtime simulated --allocator malloc-async
refuses 'no case has' --runtime simulated --allocator cub --memory pinned
refuses 'cannot write' --runtime simulated --json missing/report.json
refuses 'not a report' chart "$samples/rmm.csv"

run replay - --html page.html <"$samples/trace-v1.csv"
shows '^Device 0: .* peak requested 18951104 bytes'
shows 'device_options.fine_classes = true;'
shows 'line 7: a failed allocation' err
shows '<h2>Pinned memory</h2>' page.html
for file in out page.html; do shows '^CACHING_ALLOCATOR_OPTIONS=.*device.fine_classes=1,.*,pinned.heap=' $file; done
run replay "$samples/rmm.csv" --allocator driver,cub --bins 4,5,9 --bins 2,8,20,cap=1K
shows '^  cub +2,8,20,cap=1K'
shows '^  driver +1.50 MB'

cp "$samples/rmm.csv" kept.csv
refuses 'would be overwritten' replay kept.csv --html ./kept.csv
cmp kept.csv "$samples/rmm.csv"
refuses 'missing.csv: No such file' replay missing.csv
refuses 'bin_growth must be at least 2' replay kept.csv --bins 1,2,3
refuses "'coarse' is not fine" replay kept.csv --bins 2,8,30,coarse
refuses 'no allocator chosen' replay kept.csv --allocator cub --bins 2,8,30,fine
