# shellcheck shell=bash
# For a test of allocator-bench, which is its first argument. It goes on in an empty folder.

bench=$(readlink -f "$1")
# shellcheck disable=SC2034
samples=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/samples
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch" || exit

fail() {
  echo "FAILED: $*" >&2
  cat out err >&2
  exit 1
}
run() { "$bench" "$@" >out 2>err || fail "$*"; }
shows() { grep -Eq -- "$1" "${2:-out}" || fail "${2:-out} lacks: $1"; }
refuses() {
  local message=$1 status=0
  shift
  "$bench" "$@" >out 2>err || status=$?
  [[ $status == 2 ]] || fail "status $status from: $*"
  shows "$message" err
}
