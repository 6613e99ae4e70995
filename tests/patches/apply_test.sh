#!/usr/bin/env bash
# Tests patches/apply on copies of an affected CUB. Usage: apply_test.sh APPLY INCLUDE_DIR
set -euo pipefail
# shellcheck source=tests/patches/fixtures.sh
source "$(dirname "$0")/fixtures.sh"

test_round_trip_in_each_layout() {
  local layout
  for layout in . cub cub/cub include/cub include/cccl/cub targets/x86_64-linux/include/cccl/cub; do
    fresh_copy "$layout"
    expect 1 '^affected: CUB [0-9]+\.' --check "$root"
    cmp "$stock" "$header"
    expect 0 '^fixed: patched' "$root"
    expect 0 '^fixed' --check "$root"
    expect 0 '^reverted' --revert "$root"
    cmp "$stock" "$header"
    [[ $(find "$root" -type f | wc -l) == 2 ]]
  done
}

test_running_twice() {
  fresh_copy cub
  expect 0 '^unchanged' --revert "$root"
  expect 0 patched "$root"
  cp "$header" "$work/once"
  expect 0 'needed no change' "$root"
  cmp "$work/once" "$header"
}

test_line_ends() {
  fresh_copy cub
  sed -i 's/$/\r/' "$header"
  cp "$header" "$work/crlf"
  expect 0 patched "$root"
  expect 0 '^fixed' --check "$root"
  [[ $(grep -c $'\r$' "$header") == $(wc -l <"$header") ]]
  expect 0 reverted --revert "$root"
  cmp "$work/crlf" "$header"

  sed -i '1s/\r$//' "$header"
  expect 3 'mixes LF and CRLF' "$root"

  head -c -2 "$work/crlf" >"$header"  # As some editors save it: the last line has no end.
  expect 0 patched "$root"
  expect 0 reverted --revert "$root"
  cmp <(head -c -2 "$work/crlf") "$header"
}

test_unknown_file_is_untouched() {
  fresh_copy cub
  # The patch would still apply: this line lies between its hunks.
  sed -i 's/live_blocks.erase(block_itr);/erase_elsewhere(block_itr);/' "$header"
  cp "$header" "$work/edited"
  expect 3 '^unknown' --check "$root"
  expect 3 'left untouched' "$root"
  expect 3 'left untouched' --revert "$root"
  expect 3 'left untouched' --output "$root/out" "$root"
  cmp "$work/edited" "$header"
  [[ ! -e $root/out ]]
}

test_output() {
  fresh_copy cub
  expect 0 wrote --output "$root/new folder" "$root"
  expect 0 wrote --output "$root/new folder" "$root"
  expect 0 '^fixed' --check "$root/new folder"
  expect 2 'into the original' --output "$root" "$root"
  cmp "$stock" "$header"

  # With relative includes, the header's neighbours must come along.
  echo '#include "util_allocator.cuh"' >"$root/cub/cub.cuh"
  expect 0 wrote --output "$root/whole" "$root"
  cmp "$root/cub/cub.cuh" "$root/whole/cub/cub.cuh"
  expect 0 '^fixed' --check "$root/whole"
}

test_links_and_mode() {
  fresh_copy targets/x86_64-linux/include/cub
  ln -s targets/x86_64-linux/include "$root/include"
  ln "$header" "$root/package cache"
  chmod 640 "$header"
  expect 0 patched "$root"
  cmp "$stock" "$root/package cache"
  [[ $(stat -c %a "$header") == 640 ]]
}

test_follow_ups() {
  fresh_copy cub
  # In any release, an edit that the last follow-up trips over must stop them all.
  sed -i 's/rounded_bytes \*= base;/rounded_bytes = rounded_bytes * base;/' "$header"
  cp "$header" "$work/edited"
  expect 3 'nothing was changed' --follow-ups "$root"
  cmp "$work/edited" "$header"

  takes_follow_ups "$root" || return 0
  fresh_copy cub
  expect 0 patched "$root"
  expect 0 patched --follow-ups "$root"
  expect 0 'needed no change' --follow-ups "$root"
  expect 0 'needed no change' "$root"
  expect 0 '^fixed' --check "$root"
  expect 0 reverted --revert "$root"
  cmp "$stock" "$header"
}

test_files_that_are_no_header() {
  fresh_copy cub
  : >"$header"
  expect 3 'no whole DeviceFree' "$root"
  sed '/live_blocks.erase(block_itr)/q' "$stock" >"$header"
  expect 3 'no whole DeviceFree' "$root"
  gzip <"$stock" >"$header"
  expect 3 'no whole DeviceFree' "$root"
  truncate --size 1G "$header"
  expect 2 'larger than 256 KiB' "$root"
}

test_bad_usage() {
  fresh_copy cub
  expect 0 Usage --help
  expect 2 'no folder given'
  expect 2 'not a folder' "$root/missing"
  expect 2 'found no cub' "$work"
  expect 2 'unknown option' --chekc "$root"
  expect 2 'only one of' --check --revert "$root"
  expect 2 'needs a folder' "$root" --output
  expect 2 'one --output' --output "$root/one" --output "$root/other" "$root"
  expect 2 'no other option' --check --output "$root/out" "$root"
  mkdir "$root/include" && cp -r "$root/cub" "$root/include"
  expect 2 'two copies' "$root"
  cmp "$stock" "$header"
}

run_tests
