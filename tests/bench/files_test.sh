#!/usr/bin/env bash
# Usage: files_test.sh ALLOCATOR_BENCH [CASE...]
# No command loses a user's file, hides a failed write, or is swayed by its environment or a bad report.
set -euo pipefail

# shellcheck source=tests/bench/checks.sh
source "$(dirname "$0")/checks.sh"
shift

report=$samples/report-v1.json
trace=$samples/trace-v1.csv
brief=(--runtime simulated --workload pairs --memory device --allocator hardened --threads '1,2' --seconds 0.001
  --repeats 1)
record=(record --runtime simulated --threads 1 --seconds 0.001)

same() { cmp "$1" "$2" || fail "$1 has changed"; }
count() { [[ $(grep -c -- "$2" "$3") == "$1" ]] || fail "$3 should have $1 of: $2"; }

case_version() {
  run --version
  shows '^allocator-bench [0-9]+\.[0-9]+\.[0-9]+$'
}

case_exported_options() {
  CACHING_ALLOCATOR_OPTIONS=max_total_bytes=1K CACHING_ALLOCATOR_NO_CACHE=1 run "${brief[@]}"
  shows '^  hardened .* 1.05 MB$'
  count 1 'ignoring the exported CACHING_ALLOCATOR_OPTIONS, CACHING_ALLOCATOR_NO_CACHE$' err
  CACHING_ALLOCATOR_BUILD_DIR=elsewhere CACHING_ALLOCATOR_TRACE='' run "${brief[@]}"
  count 0 . err
}

case_exported_debugging() {
  CACHING_ALLOCATOR_DEBUG=1 CACHING_ALLOCATOR_REPORT_LEAKS=1 run replay "$trace"
  if grep -v '^allocator-bench: ' err; then fail "the library's log was on"; fi
}

case_exported_trace() {
  cp "$trace" mine.csv
  CACHING_ALLOCATOR_TRACE=mine.csv run "${record[@]}" other.csv
  shows ',allocate,' other.csv
  CACHING_ALLOCATOR_OPTIONS=trace_file=mine.csv run "${brief[@]}"
  same mine.csv "$trace"
}

case_appended_log() {
  local name
  for name in /dev/stdout - job.log; do
    echo earlier >job.log
    "$bench" "${brief[@]}" --json "$name" >>job.log 2>err || fail "--json $name"
    [[ $(head -n 1 job.log) == earlier ]] || fail "--json $name lost the log"
    shows '^pairs, device memory' err
    tail -n +2 job.log | run chart -
  done
}

case_appended_trace() {
  echo earlier >job.log
  "$bench" "${record[@]}" /dev/stdout >>job.log 2>err || fail record
  count 1 '^earlier$' job.log
  count 1 '^Thread,' job.log
  count 0 'peak requested' job.log
}

case_pipes() {
  "$bench" "${record[@]}" - 2>/dev/null | "$bench" replay - --bins heap --html - 2>err | cat >out || fail "the pipeline"
  [[ $(head -n 1 out) == '<!DOCTYPE html>' ]] || fail "the page is not alone on standard output"
  shows '^\* hardened' err
}

case_misplaced_input() {
  cp "$trace" a.csv
  cp "$report" a.json
  refuses 'a.csv holds another kind of file' replay --html a.csv "$trace"
  refuses 'another kind of file' chart --svg a.json "$report"
  refuses 'another kind of file' "${brief[@]}" --json a.csv
  refuses 'another kind of file' "${record[@]}" a.json
  same a.csv "$trace"
  same a.json "$report"
}

case_earlier_outputs() {
  for _ in 1 2; do
    run "${brief[@]}" --json b.json --svg b.svg
    run "${record[@]}" 'b%p.csv'
    run replay 'b%p.csv' --bins heap --html b.html
  done
}

case_standard_input() {
  cp "$trace" t.csv
  # shellcheck disable=SC2094
  refuses 't.csv is the input' replay - --html t.csv <t.csv
  same t.csv "$trace"
}

case_one_name_twice() {
  refuses 'are the same file' "${brief[@]}" --json x --svg ./x
  [[ ! -e x ]] || fail "x was written"
}

case_unwritten_output() {
  refuses '--json applies only' --json y chart "$report"
  refuses '--svg and --peaks-svg apply only' --svg y replay "$trace"
}

case_full_standard_output() {
  local status=0
  "$bench" replay "$trace" --html kept.html >/dev/full 2>err || status=$?
  [[ $status == 2 ]] || fail "status $status with a full disk"
  shows 'cannot write standard output' err
  shows '</html>' kept.html
}

case_full_disk() {
  refuses 'No space left' chart "$report" --svg /dev/full
  refuses 'No space left' "${record[@]}" /dev/full
}

case_file_too_large() {
  cp "$trace" old.csv
  echo '<svg/>' >old.svg
  (
    trap '' XFSZ
    ulimit -f 1
    refuses 'the trace is not whole' "${record[@]}" old.csv
    refuses 'cannot write old.svg: File too large' chart "$report" --svg old.svg
  )
  same old.csv "$trace"
  count 1 '^<svg/>$' old.svg
}

repeated() { head -c "$2" /dev/zero | tr '\0' "$1"; }

case_deep_report() {
  { printf '{"format_version":' && repeated '[' 1000000 && repeated ']' 1000000 && echo '}'; } >deep.json
  refuses 'deep.json: .*limit of 32 levels' chart deep.json
}

case_long_string() {
  { printf '{"runtime":"' && repeated x 2000000 && echo '"}'; } >long.json
  refuses 'limit of 1 MiB for one value' chart long.json
}

case_escape_codes() {
  sed 's/"runtime": "/&\\u001b[2J\\u009b\\n\\uffff/' "$report" >codes.json
  run chart codes.json --svg codes.svg
  for file in out codes.svg; do
    if LC_ALL=C grep -q '[^[:print:]]' $file; then fail "$file holds a control code"; fi
    shows '\\x1b\[2J\\xc2\\x9b\\x0a' $file
  done
  refuses '\\x1b\[2J: No such file' replay $'\e[2J'
}

# The simulated GPU is far larger than the limit.
case_few_addresses() {
  printf '%s\n' Thread,Time,Action,Pointer,Size,Stream "1,00:00:00,allocate,0x10,$((8 << 30)),0" >large.csv
  run replay large.csv
  mv out unlimited
  (ulimit -v 1000000 && run replay large.csv)
  same out unlimited
}

case_little_host_memory() {
  # It never ends, and frees nothing.
  endless() {
    echo Thread,Time,Action,Pointer,Size,Stream
    awk 'BEGIN { for (;;) printf "1,00:00:00,allocate,%x,8,0\n", ++n }'
  }
  (ulimit -v 32768 && refuses 'the host is out of memory; ulimit -v allows this process only 32M' replay - < <(endless))
}

cases=("$@")
(($# > 0)) || mapfile -t cases < <(compgen -A function case_)
for name in "${cases[@]}"; do
  echo "$name"
  "$name"
done
