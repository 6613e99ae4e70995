# shellcheck shell=bash
# Moves a test script to the empty folder `work`, which is removed at its end.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit
export LC_ALL=C

fail() {
  echo "FAILED: $*"
  exit 1
}
