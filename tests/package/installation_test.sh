#!/usr/bin/env bash
# Uses each part of a whole installation as a site would. Needs no GPU.
# Usage: installation_test.sh PREFIX_OR_TARBALL. CUDAToolkit_ROOT names the toolkit of the site.
set -euo pipefail
given=$(readlink -f "$1")
# shellcheck source=tests/package/clients.sh
source "$(dirname "$0")/clients.sh"

prefix=$given
if [[ -f $given ]]; then
  tar --extract --file "$given"
  prefix="$work/another place"
  mv caching_allocator-* "$prefix"
fi
data=$prefix/share/caching_allocator manual=$prefix/share/doc/caching_allocator

bare() { env -i PATH="$PATH" "$@"; }

check_files() {
  local file
  for file in include/caching_allocator/caching_allocator.hpp bin/allocator-{stress,bench} \
    share/caching_allocator/{single_header/caching_allocator.hpp,patches/apply,farm/{health-check,test-nodes.sbatch}} \
    share/{cmake/caching_allocator/caching_allocator-config.cmake,pkgconfig/caching_allocator.pc} \
    share/doc/caching_allocator/{LICENSE,README.md}; do
    [[ -s $prefix/$file ]] || fail "$file is missing"
  done
  diff --recursive --brief "$root/docs" "$manual/docs" || fail "the manual is not whole"
  diff --recursive --brief --exclude check-versions "$root/patches" "$data/patches" || fail "the patches are not whole"
}

check_links() {
  local page link count=0
  while IFS=: read -r page link; do
    [[ -e ${page%/*}/$link ]] || fail "$page links to $link, which cmake/install.cmake does not install"
    ((++count))
  done < <(grep --recursive --include '*.md' --only-matching --perl-regexp '\]\(\K[^)#: ]+(?=[)#])' "$manual")
  ((count > 0)) || fail "found no link to check"
}

check_libraries() {
  local needed
  needed=$(readelf --dynamic "$prefix/bin/$1" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p')
  [[ $needed == *libc.so* ]] || fail "cannot read the libraries of $1"
  [[ $needed != *librmm* ]] || return 0  # A benchmark that was built with RMM is for the machine that built it.
  if grep -vE '^(ld-linux|lib(c|m|dl|rt|pthread)\.so)' <<<"$needed"; then fail "$1 needs the libraries above"; fi
}

quick_trial=(--runtime simulated --allocator hardened --scenario churn --threads 2 --trials 1)

check_programs() {
  check_libraries allocator-stress
  check_libraries allocator-bench
  bare "$prefix/bin/allocator-stress" "${quick_trial[@]}"
  bare "$root/tests/bench/round_trip_test.sh" "$prefix/bin/allocator-bench" simulated
}

# The toolkit's CUB has the race, or else is one that was released without it.
check_patches() {
  bare "$data/patches/apply" --output fixed-cub "${CUDAToolkit_ROOT:?}"
  bare "$data/patches/apply" --check fixed-cub
}

# Slurm starts a health check by its full path, with no PATH that leads to the installation.
check_health_check() {
  mkdir slurm
  printf '#!/bin/sh\necho idle\n' >slurm/sinfo
  printf '#!/bin/sh\necho "$@" >drained\n' >slurm/scontrol
  chmod +x slurm/*
  ln -s "$data/farm/health-check" linked-check
  # The script asks for the GPU, so a node without one must be drained by the program's own verdict.
  bare PATH="$work/slurm:/usr/bin:/bin" CUDA_VISIBLE_DEVICES= ALLOCATOR_STRESS_REPORT=report.json ./linked-check || true
  [[ -s report.json ]] || fail "the health check did not find the program: $(<drained)"
  [[ -x $data/farm/test-nodes.sbatch ]] || fail "the batch script cannot be run"
}

check_files
check_links
check_programs
check_patches
check_health_check
build_readme_program "$manual/README.md" -DCMAKE_PREFIX_PATH="$prefix" \
  -DCMAKE_CUDA_COMPILER="$CUDAToolkit_ROOT/bin/nvcc"
grep -qxF "caching_allocator_DIR:PATH=$prefix/share/cmake/caching_allocator" app/out/CMakeCache.txt ||
  fail "the README's program was built with another installation"
