#!/usr/bin/env bash
# A compiler that warns of everything stops neither the build nor the tests, unless the option asks for that.
# Usage: warnings_test.sh CMAKE_ARGUMENT...
set -euo pipefail
# shellcheck source=tests/headers/compile.sh
source "$(dirname "$0")/compile.sh"

echo '#warning "a newer compiler finds something here"' >newer.hpp
configure() { cmake -S "$root" -B out --preset release -DCMAKE_CXX_FLAGS="-include $work/newer.hpp" "$@" >/dev/null; }
build() { cmake --build out --target planted-escape; }  # The smallest target.
run_test() { ctest --test-dir out --no-tests=error --output-on-failure -R 'headers.alone.*/options.hpp'; }

configure "$@"
build || fail "a warning stops the build"
run_test
if grep -m 3 -e -Werror out/compile_commands.json <(ctest --test-dir out --show-only=json-v1); then
  fail "the commands above stop at a warning"
fi
if grep -rIn --exclude="${0##*/}" -e -Werror "$root"/{tests,stress,scripts,patches}; then
  fail "the files above stop at a warning"
fi

configure -DCACHING_ALLOCATOR_WARNINGS_AS_ERRORS=ON
refuses "a newer compiler" build
grep -qe -Werror <(ctest --test-dir out --show-only=json-v1) || fail "the option does not reach the tests"
