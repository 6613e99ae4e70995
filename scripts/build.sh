# shellcheck shell=bash
# Finds or fetches what the build needs, and builds. Source this after `set -euo pipefail`.
#
#   CACHING_ALLOCATOR_BUILD_DIR   where everything goes (default: build/, or the user's cache if that is read-only)
#   CMAKE_ARGS                    more arguments for CMake, separated by spaces
#   CMAKE_BUILD_PARALLEL_LEVEL    compilers at once (default: one a core)
#   CTEST_PARALLEL_LEVEL          tests at once (default: one a core; 1 also keeps them from sharing the GPU)

# shellcheck source=scripts/packages.sh
source "$(dirname "${BASH_SOURCE[0]}")/packages.sh"

export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
export CTEST_PARALLEL_LEVEL=${CTEST_PARALLEL_LEVEL:-$(nproc)}
use_packages

# Puts nvcc on PATH if it is in one of the usual places.
find_nvcc() {
  local toolkit
  for toolkit in "${CUDAToolkit_ROOT:-}" "${CUDA_HOME:-}" "${CUDA_PATH:-}" /usr/local/cuda /opt/cuda; do
    if ! have nvcc && [[ -n $toolkit && -x $toolkit/bin/nvcc ]]; then
      export PATH=$PATH:$toolkit/bin
    fi
  done
  have nvcc || [[ -x ${CUDACXX:-} ]]
}

cmake_is_recent() {
  have cmake && cmake --version | awk -F '[ .]' 'NR == 1 { recent = $3 * 100 + $4 >= 325 } END { exit !recent }'
}

provide_tools() {
  have "${CXX:-c++}" || die "no C++ compiler found: install g++, or set CXX"
  find_nvcc || die "no CUDA toolkit found: install 12.0 or later, then put nvcc on PATH or set CUDA_HOME"
  cmake_is_recent || provide cmake cmake 3.25 'cmake>=3.25'
  have ninja || have make || provide ninja ninja-build 0 ninja
  have patch || provide patch patch 0 patch
  if have ninja; then export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}; fi
}

# provide_libraries 'PACKAGE;PACKAGE' CMAKE_ARGUMENT...
provide_libraries() {
  local probe=$build_root/probe package oldest
  rm -rf "$probe"
  quietly cmake -S "$source_root/cmake/probe" -B "$probe" -DWANTED="$1" "${@:2}" || die "the C++ compiler does not work"
  # conda-forge's later builds of fmt and Catch2 need a newer libstdc++ than GCC 12's, and it must not bring its own.
  while read -r -u 3 package oldest; do
    case $package in
      fmt) provide fmt libfmt-dev "$oldest" --no-deps fmt=10.2.1 ;;
      CLI11) provide CLI11 libcli11-dev "$oldest" --no-deps cli11=2.4 ;;
      nlohmann_json) provide nlohmann_json nlohmann-json3-dev "$oldest" --no-deps nlohmann_json=3 ;;
      Catch2) provide Catch2 catch2 "$oldest" --no-deps catch2=3.6.0 ;;
    esac
  done 3<"$probe/missing.txt"
}

# configure FOLDER PRESET BUILD_TESTING. Does nothing if the last call had the same arguments and compiler.
configure() {
  local folder=$1 libraries='fmt;CLI11;nlohmann_json' extra
  local request="$* ${CMAKE_ARGS:-} ${CXX:-}" stamp=$1/configured-with.txt
  use_packages
  provide_tools
  [[ ! -f $stamp || $(<"$stamp") != "$request" ]] || return 0

  read -r -a extra <<<"${CMAKE_ARGS:-}"
  [[ $3 == OFF ]] || libraries+=';Catch2'
  provide_libraries "$libraries" "${extra[@]}"
  say "configuring in $folder"
  rm -f "$stamp"
  quietly cmake --fresh -S "$source_root" -B "$folder" --preset "$2" -DBUILD_TESTING="$3" "${extra[@]}" ||
    die "CMake could not configure the build"
  echo "$request" >"$stamp"
}

# Runs a command while no other process, such as another rank of the same job, works in the build folder.
with_build_lock() {
  mkdir -p "$build_root" || die "cannot create $build_root; set CACHING_ALLOCATOR_BUILD_DIR"
  [[ -w $build_root ]] || die "cannot write in $build_root; set CACHING_ALLOCATOR_BUILD_DIR"
  {
    flock 9 || die "cannot lock $build_root; set CACHING_ALLOCATOR_BUILD_DIR to a file system with locks"
    "$@" 9>&-
  } 9>"$build_root/lock" </dev/null >&2
}

# build FOLDER PRESET BUILD_TESTING [BUILD_ARGUMENT...]
build() {
  configure "${@:1:3}"
  # Says nothing when there is nothing to do: every rank of a job comes through here.
  cmake --build "$1" "${@:4}" | sed -uE '/no work to do|Re-checking globbed|Built target/d' || die "the build failed"
}
