# shellcheck shell=bash
# What the tests of patches/apply share. Each takes the arguments APPLY and INCLUDE_DIR, which holds an affected CUB.

apply=$1 stock=$2/cub/util_allocator.cuh version=$2/cub/version.cuh
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'echo "failed at line $LINENO: $BASH_COMMAND" >&2' ERR
set -o errtrace

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# Makes a new $root that holds CUB in the subfolder given, and points $header at its allocator.
fresh_copy() {
  root=$(mktemp -d "$work/a path with spaces.XXXX")
  # shellcheck disable=SC2034  # For the tests.
  header=$root/$1/util_allocator.cuh
  mkdir -p "$root/$1"
  cp --no-preserve=mode "$stock" "$version" "$root/$1"
}

# expect STATUS PATTERN ARGUMENT...
expect() {
  local status=0 output
  output=$("$apply" "${@:3}" 2>&1) || status=$?
  [[ $status == "$1" && $output =~ $2 ]] && return
  echo "line ${BASH_LINENO[0]}: apply ${*:3}: wanted $1 and /$2/, got $status and: $output" >&2
  exit 1
}

takes_follow_ups() { [[ $("$apply" --check "$1" || true) == *cccl-2.5.0-and-later* ]]; }

# ONLY chooses tests by the start of their name.
run_tests() {
  local test
  for test in $(compgen -A function "test_${ONLY:-}"); do
    "$test"
    echo "ok: $test"
  done
}
