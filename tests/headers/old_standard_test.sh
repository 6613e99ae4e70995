#!/usr/bin/env bash
# Below C++17, each way in gives our #error, and the compiler stops there.
# Usage: old_standard_test.sh host|device
set -euo pipefail
# shellcheck source=tests/headers/compile.sh
source "$(dirname "$0")/compile.sh"

standard=c++14
join_headers -DOUTPUT=single.hpp
for header in $(public_headers) cub/util_allocator.cuh cub/cub.cuh single.hpp; do
  printf '#include <%s>\ncaching_allocator::Options options;\n' "$header" >client.cpp
  refuses "needs C++17 or later" "$1" client.cpp -I "$overlay" -I "$root" -I .
  others=$(grep 'error:' log | tail -n +2 | grep -v 'fatal error: .*stopping here' || true)
  [[ -z $others ]] || fail "$header gives $(wc -l <<<"$others") more errors"
done
