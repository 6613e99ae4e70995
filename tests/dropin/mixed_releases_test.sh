#!/usr/bin/env bash
# Two libraries that were built from different releases each work in one process, and share no object.
# Usage: mixed_releases_test.sh PROGRAM LIBRARY LIBRARY
set -euo pipefail
# shellcheck source=tests/dropin/scratch.sh
source "$(dirname "$0")/scratch.sh"

run_in_order() {
  rm -f first.csv second.csv
  "$@" || fail "status $? from $*"
  for trace in first.csv second.csv; do
    [[ $(cut -d , -f 3 $trace | paste -s) == $'Action\tallocate\tfree' ]] || fail "$trace holds: $(<$trace)"
  done
}
run_in_order "$1" "$2" "$3"
run_in_order "$1" "$3" "$2"

# The dynamic linker merges by name. With no name in common, no registry or counter is shared, now or when one is added.
exported() { nm --dynamic --defined-only --demangle "$1" | cut -d ' ' -f 3- | grep caching_allocator | sort -u; }
exported "$2" >first.txt
exported "$3" >second.txt
comm -12 first.txt second.txt >both.txt
[[ ! -s both.txt ]] || fail "both libraries define $(wc -l <both.txt) symbols, such as: $(head -n 5 both.txt)"
