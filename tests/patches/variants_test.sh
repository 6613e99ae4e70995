#!/usr/bin/env bash
# Edits DeviceFree as a later release might. patches/apply must mend it if the edit is harmless, and else refuse it.
set -euo pipefail
# shellcheck source=tests/patches/fixtures.sh
source "$(dirname "$0")/fixtures.sh"

# edited_copy SED_SCRIPT: the script sees the whole function at once.
edited_copy() {
  fresh_copy cub
  sed -E -i "0,/cudaError_t DeviceFree\(/ { /cudaError_t DeviceFree\(/ { :more; N; /\/\*\*/! b more; $1
    } }" "$header"
  if cmp -s "$stock" "$header"; then fail "this changes nothing: $1"; fi
  cp "$header" "$work/edited"
}

# The compiler, and not the script under test, tells code from comments.
code_of() {
  sed -n '/cudaError_t DeviceFree(/,/\/\*\*/p' "$1" | sed -E '/\/\*\*/,$d; s/^[ \t]*#/hash/' |
    "${CXX:?}" -E -P -xc++ - | tr -d ' \t\n:' |
    sed -E 's/const|\[\[likely\]\]|"[^"]*"//g; s/BusyBlocksiterator/auto/'
}

test_harmless_edits() {
  local edit options=()
  fresh_copy cub
  if takes_follow_ups "$root"; then options=(--follow-ups); fi
  expect 0 patched "${options[@]}" "$root"
  code_of "$header" >"$work/mended"
  grep -q 'recached=(cudaSuccess==error)' "$work/mended"

  local edits=(
    's/(const )?BusyBlocks::iterator/const auto/; s/(if \(recached\))/\1 [[likely]]/; s/\(cuda([A-Z]\w+\()/(::cuda\1/g'
    's|\n *//[^\n]*||g; s/\n\n+/\n/g; s/Device %d/GPU %d/g'
    's|// |// Reworded { |g; s|;\n|; /* } */\n// Another line.\n|g'
    's/\)\n *\{/) {/g; s/;\n *\}/; }/g; s/\n +/\n\t/g; s/ = /\n=/g'
  )
  for edit in "${edits[@]}"; do
    echo "harmless: $edit"
    edited_copy "$edit"
    expect 1 '^affected' --check "$root"
    expect 0 '^fixed: patched' "${options[@]}" "$root"
    code_of "$header" | cmp - "$work/mended"
    expect 0 '^fixed' --check "$root"
    expect 0 '^reverted' --revert "$root"
    code_of "$header" | cmp - <(code_of "$stock")
  done
}

test_one_more_const_is_kept() {
  edited_copy 's/ (BusyBlocks::iterator)/ const \1/'
  local options=()
  if takes_follow_ups "$root"; then options=(--follow-ups); fi
  expect 0 '^fixed: patched' "${options[@]}" "$root"
  grep -q 'const BusyBlocks::iterator' "$header"
  expect 0 '^reverted' --revert "$root"
  cmp "$work/edited" "$header"
}

test_real_edits() {
  local edit edits=(
    's/<= max_cached_bytes/< max_cached_bytes/'
    's/\.live -= /.live =- /'
    's/mutex\.[Uu]nlock\(\);/& &/'
    's|live_blocks\.erase[^;]*;|/* & */|'
    's|(Remove from live blocks)|\1 \\|'
    's/\n *live_blocks\.erase[^;]*;/\n#if 0&\n#endif/'
    's/_CubLog\(/mutex.unlock(); &/'
  )
  for edit in "${edits[@]}"; do
    echo "real: $edit"
    edited_copy "$edit"
    expect 3 'not that of any known release' "$root"
    cmp "$work/edited" "$header"
  done
}

test_real_edit_after_the_patch() {
  fresh_copy cub
  expect 0 patched "$root"
  sed -i 's/recached = (cudaSuccess == error)/recached = true/' "$header"
  expect 3 '^unknown' --check "$root"
}

run_tests
