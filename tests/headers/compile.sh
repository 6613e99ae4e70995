# shellcheck shell=bash
# What the tests of this folder share. Sourcing it moves to a scratch folder.
#
#   CXX, NVCC     the compilers
#   HOST_FLAGS    the host compiler's warnings and the toolkit's include folders, separated by spaces
#   NVCC_FLAGS    nvcc's own warnings
#   SOURCE_ROOT   another tree to test than this one

root=$(readlink -f "${SOURCE_ROOT:-$(dirname "${BASH_SOURCE[0]}")/../..}")
# shellcheck disable=SC2034  # For the tests.
overlay=$root/caching_allocator/compat/overlay
read -r -a host_flags <<<"${HOST_FLAGS:?}"
# shellcheck source=tests/dropin/scratch.sh
source "$(dirname "${BASH_SOURCE[0]}")/../dropin/scratch.sh"

# Each checks a source with the flags given.
host() { "${CXX:?}" -std="${standard:-c++17}" -fsyntax-only "$@" "${host_flags[@]}"; }
device() { "${NVCC:?}" -std="${standard:-c++17}" -x cu -ptx -Wno-deprecated-gpu-targets -o out.ptx "$@"; }

# refuses MESSAGE COMMAND...: the command fails, and its first error holds the message. Leaves its output in `log`.
refuses() {
  if "${@:2}" >log 2>&1; then fail "this compiles: ${*:2}"; fi
  [[ $(grep -m 1 'error:' log) == *"$1"* ]] || fail "the first error is not '$1': ${*:2}"$'\n'"$(head -n 20 log)"
}

join_headers() { cmake "$@" -P "$root/cmake/single_header.cmake"; }

# The headers that a client may include, as paths from the root.
public_headers() {
  (cd "$root" && find caching_allocator -name '*.hpp' -not -path '*/detail/*' -not -path '*/overlay/*' | sort)
}
