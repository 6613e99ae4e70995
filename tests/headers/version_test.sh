#!/usr/bin/env bash
# The macro, the inline namespace and the single header all state CMake's version of the project.
# Usage: version_test.sh MAJOR MINOR PATCH
set -euo pipefail
# shellcheck source=tests/headers/compile.sh
source "$(dirname "$0")/compile.sh"

join_headers -DOUTPUT=single.hpp
[[ $(head -n 1 single.hpp) == "// caching_allocator $1.$2.$3,"* ]] || fail "the single header states another version"
for header in caching_allocator/options.hpp single.hpp; do
  cat >client.cpp <<END
#include <$header>
#include <type_traits>
#if CACHING_ALLOCATOR_VERSION != $1 * 10000 + $2 * 100 + $3
#error CACHING_ALLOCATOR_VERSION is not $1.$2.$3
#endif
static_assert(std::is_same_v<caching_allocator::Options, caching_allocator::v$1_$2_$3::Options>);
END
  host client.cpp -I "$root" -I .
done
