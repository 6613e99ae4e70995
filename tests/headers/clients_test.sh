#!/usr/bin/env bash
# Every public header, and the single header, compiles under the warnings that HOST_FLAGS gives.
# Usage: clients_test.sh host | device
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
# shellcheck source=tests/headers/compile.sh
source "$here/compile.sh"

# nvcc rewrites a source before the host compiler reads it, so only a whole compilation shows that compiler's warnings.
compile_device() {
  local flag flags=()
  for flag in "${host_flags[@]}"; do
    if [[ $flag == -W* ]]; then flags+=("-Xcompiler=$flag"); else flags+=(-isystem "${flag#-isystem}"); fi
  done
  read -r -a nvcc_flags <<<"${NVCC_FLAGS:?}"
  "$NVCC" -std=c++20 -x cu -c -o out.o -Xcompiler=-fsyntax-only "${nvcc_flags[@]}" "${flags[@]}" "$@"
}
compile_host() { host "$@"; }

echo "The separate headers"
{
  public_headers | sed 's/.*/#include <&>/'
  cat "$here/everything.cpp"
} >separate.cpp
"compile_$1" separate.cpp -I "$overlay" -I "$root"

echo "The single header"
join_headers -DOUTPUT=single.hpp
sed 's|"caching_allocator/caching_allocator.hpp"|"single.hpp"|' "$here/client.cpp" >single.cpp
"compile_$1" single.cpp
