#!/usr/bin/env bash
# The manual's CMake commands give no warning. Nothing is compiled.
# Usage: silence_test.sh CMAKE. CUDAToolkit_ROOT names the toolkit.
set -euo pipefail
PATH=$(dirname "$(readlink -f "$1")"):$PATH
# shellcheck source=tests/package/clients.sh
source "$(dirname "$0")/clients.sh"

silent() {
  "$@" >output 2>errors || fail "$* failed: $(cat output errors)"
  if grep -qi warning errors; then fail "$* gave a warning: $(<errors)"; fi
}

cmake --version
silent cmake -DOUTPUT=third_party/caching_allocator.hpp -P "$root/cmake/single_header.cmake"
[[ -s third_party/caching_allocator.hpp ]] || fail "the single header was not written"
silent cmake -DNAMESPACE=mine -DOUTPUT=allocator.hpp -P "$root/cmake/single_header.cmake"

# The script must still refuse to write among its sources, even a new file that it reaches through a link.
make_repository "$root"
ln -s origin/caching_allocator link
if cmake -DOUTPUT=link/new/joined.hpp -P origin/cmake/single_header.cmake 2>errors; then
  fail "the single header was written among the sources"
fi
grep -q among errors || fail "the refusal is not explained: $(<errors)"

silent cmake -S "$root" -B build -DBUILD_TESTING=OFF -DCACHING_ALLOCATOR_BUILD_STRESS=OFF
silent cmake --install build --prefix prefix
silent cmake --build build --target package
silent cmake -S "$root" -B build --preset release -DBUILD_TESTING=ON -DCACHING_ALLOCATOR_BUILD_STRESS=ON
silent cmake -S "$root" -B build -DCACHING_ALLOCATOR_BUILD_PYTORCH=ON

write_client app "$root/README.md"
silent cmake -S app -B app/out -DCMAKE_PREFIX_PATH="$work/prefix" -DCMAKE_CUDA_COMPILER="${CUDAToolkit_ROOT:?}/bin/nvcc"
silent cmake -S app -B app/out -DSUBDIRECTORY="$root"
silent cmake -S app -B app/out -USUBDIRECTORY -DGIT_URL="file://$work/origin"
