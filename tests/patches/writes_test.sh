#!/usr/bin/env bash
# patches/apply loses no file, and reports each write that fails.
set -euo pipefail
# shellcheck source=tests/patches/fixtures.sh
source "$(dirname "$0")/fixtures.sh"

snapshot() { (cd "$root" && find . -type f -exec cksum {} + | sort); }

# expect_no_change STATUS PATTERN ARGUMENT...
expect_no_change() {
  local before
  before=$(snapshot)
  expect "$@"
  [[ $(snapshot) == "$before" ]] || fail "apply ${*:3} changed a file"
}

# with_room KIB COMMAND...: a write that takes a file beyond that size fails, as on a full disk.
with_room() (
  trap '' XFSZ
  ulimit -f "$1"
  "${@:2}"
)

test_output_onto_an_edited_header() {
  local edit
  fresh_copy cub
  # shellcheck disable=SC2016  # For sed.
  for edit in '$a// Mine.' 's/before unlocking/first/'; do
    rm -rf "$root/out"
    expect 0 wrote --output "$root/out" "$root"
    sed -i "$edit" "$root/out/cub/util_allocator.cuh"
    expect_no_change 2 'out/cub/util_allocator.cuh.* was edited' --output "$root/out" "$root"
  done
}

test_output_onto_an_edited_neighbour() {
  fresh_copy cub
  echo '#include "util_allocator.cuh"' >"$root/cub/cub.cuh"
  mkdir "$root/cub/block" && echo '// Theirs.' >"$root/cub/block/load.cuh"
  expect 0 wrote --output "$root/out" "$root"
  expect 0 wrote --output "$root/out" "$root"
  echo '// Mine.' >>"$root/out/cub/block/load.cuh"
  rm "$root/out/cub/cub.cuh"
  expect_no_change 2 'block/load.cuh.* was edited' --output "$root/out" "$root"
}

test_output_onto_its_own_work() {
  fresh_copy cub
  mkdir "$root/out" && cp -r "$root/cub" "$root/out"
  expect 0 wrote --output "$root/out" "$root"
  expect 0 '^fixed' --check "$root/out"
  takes_follow_ups "$root" || return 0
  cp "$root/out/cub/util_allocator.cuh" "$work/plain"
  expect 0 wrote --follow-ups --output "$root/out" "$root"
  grep -q SaturatingMul "$root/out/cub/util_allocator.cuh"
  expect 0 wrote --output "$root/out" "$root"
  cmp "$work/plain" "$root/out/cub/util_allocator.cuh"
}

test_output_onto_what_is_no_header() {
  fresh_copy cub/cub
  expect_no_change 2 'into the original' --output "$root" "$root"
  mkdir -p "$root/out/cub/util_allocator.cuh"
  expect_no_change 2 'not from this CUB' --output "$root/out" "$root"
  : >"$root/file"
  expect_no_change 2 'cannot create' --output "$root/file" "$root"
}

test_no_room_for_scratch_files() {
  fresh_copy cub
  with_room 4 expect_no_change 2 'cannot write in .*TMPDIR' "$root"
  with_room 4 expect_no_change 2 'cannot write in .*TMPDIR' --check "$root"
  TMPDIR=$work/missing expect_no_change 2 missing --check "$root"
}

test_no_room_for_the_header() {
  fresh_copy cub
  # Only the last write has the carriage returns, so only that is too large.
  yes '' | head -n 8000 >>"$header" || true
  local room=$(($(stat -c %s "$header") / 1024 + 4))
  sed -i 's/$/\r/' "$header"
  with_room $room expect_no_change 2 'cannot write .*util_allocator.cuh' "$root"
  with_room $room expect 2 'cannot write .*util_allocator.cuh' --output "$root/out" "$root"
  [[ -z $(find "$root/out" -name 'util_allocator*') ]]
  expect 0 patched "$root"
  with_room $room expect_no_change 2 'cannot write .*util_allocator.cuh' --revert "$root"
}

test_no_room_for_a_neighbour() {
  fresh_copy cub
  echo '#include "util_allocator.cuh"' >"$root/cub/cub.cuh"
  truncate --size 200K "$root/cub/large.cuh"
  with_room 100 expect 2 'cannot write .*large.cuh' --output "$root/out" "$root"
  [[ -z $(find "$root/out" -name 'large*' -o -name 'util_allocator*') ]]
  expect 0 wrote --output "$root/out" "$root"
  cmp "$root/cub/large.cuh" "$root/out/cub/large.cuh"
}

test_no_room_for_the_verdict() {
  local status=0
  fresh_copy cub
  "$apply" --check "$root" >/dev/full 2>"$work/errors" || status=$?
  [[ $status == 2 ]]
  grep -q 'No space' "$work/errors"
}

run_tests
