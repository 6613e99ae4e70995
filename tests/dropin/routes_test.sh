#!/usr/bin/env bash
# Adopts the library by one route, in a folder outside the checkout.
# Usage: routes_test.sh ROUTE STATIC_CUDA_RUNTIME CUDA_INCLUDE_FOLDER
set -euo pipefail
root=$(readlink -f "$(dirname "$0")/../..")
cuda_runtime=$2 cuda_includes=$3
# shellcheck source=tests/dropin/scratch.sh
source "$root/tests/dropin/scratch.sh"
cp -r "$root"/tests/dropin/{client,exporter} .
unset CMAKE_BUILD_TYPE
read -r -a warnings <<<"${WARNINGS:-}"

without_development_packages=(-DCMAKE_DISABLE_FIND_PACKAGE_{fmt,Catch2,CLI11,nlohmann_json}"=ON" --no-warn-unused-cli)

# Has no build step, and moves the result.
install_headers() {
  cmake -S "$root" -B headers -DBUILD_TESTING=OFF -DCACHING_ALLOCATOR_BUILD_STRESS=OFF \
    "${without_development_packages[@]}"
  cmake --install headers --prefix first-place >/dev/null
  mv first-place prefix
}

run_cmake_client() {
  cmake -S client -B out "${without_development_packages[@]}" "$@"
  cmake --build out
  out/client
}

needed_libraries() { readelf --dynamic "$1" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p'; }

route_package() {
  install_headers
  run_cmake_client -DCMAKE_PREFIX_PATH="$work/prefix" -DCCCL_DIRS="$cuda_includes/cccl;$cuda_includes"
  [[ $(needed_libraries out/client) != *cudart* ]] || fail "the runtime is not static by default"

  # With CUB ahead of the overlay, the client would get CUB's class.
  cmake -S client -B out -DCUB_FIRST=ON
  if cmake --build out --target overlay_client >log 2>&1; then fail "a hidden overlay compiles"; fi
  grep -q "overlay is behind CUB" log || fail "a hidden overlay is not explained: $(<log)"
}

# Also with the engine compiled once, which nvcc must then do.
route_cuda_only() {
  install_headers
  cp client/main.cpp client/main.cu
  cat >client/CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.25)
project(client LANGUAGES CUDA)
find_package(caching_allocator REQUIRED)
add_executable(client main.cu)
target_link_libraries(client PRIVATE caching_allocator::compiled)
END
  run_cmake_client -DCMAKE_PREFIX_PATH="$work/prefix" -DCMAKE_CUDA_COMPILER="${CUDAToolkit_ROOT:?}/bin/nvcc"
}

route_git() {
  make_repository "$root"
  run_cmake_client -DGIT_URL="file://$work/origin" -DCMAKE_CUDA_RUNTIME_LIBRARY=Shared
  [[ $(needed_libraries out/client) == *cudart* ]] || fail "CUDA_RUNTIME_LIBRARY was ignored"
}

# Also as on a machine without nvcc, where CMake's own module finds no toolkit.
route_subdirectory() {
  run_cmake_client -DSUBDIRECTORY="$root" -DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON \
    -DCCCL_DIRS="$cuda_includes/cccl;$cuda_includes"
}

# A library links our targets and exports itself. Its package must be the same however it found us, and must work.
route_exported() {
  install_headers
  make_repository "$root"
  cmake -S exporter -B found -DCMAKE_PREFIX_PATH="$work/prefix"
  cmake -S exporter -B added -DSUBDIRECTORY="$root"
  cmake -S exporter -B fetched -DGIT_URL="file://$work/origin" -DCACHING_ALLOCATOR_INSTALL=ON
  local other
  for other in found added; do
    diff {fetched,$other}/CMakeFiles/Export/*/exporter-targets.cmake || fail "the package differs when we are $other"
  done

  cmake --build fetched
  cmake --install fetched --prefix first-place >/dev/null
  mv first-place shipped
  [[ $(cd shipped && find . -path '*/doc/*' -type f) == ./share/doc/caching_allocator/LICENSE ]] ||
    fail "a library that ships us must get our licence, in our own folder, and no manual"
  rm -rf fetched origin prefix
  cmake -S exporter/consumer -B out -DCMAKE_PREFIX_PATH="$work/shipped" -DCCCL_DIRS="$cuda_includes/cccl"
  cmake --build out
  ctest --test-dir out --output-on-failure --no-tests=error

  # A program in C may use such a library too.
  mkdir plain
  printf '%s\n' 'cmake_minimum_required(VERSION 3.25)' 'project(plain C)' 'find_package(exporter REQUIRED)' \
    >plain/CMakeLists.txt
  cmake -S plain -B plain/out -DCMAKE_PREFIX_PATH="$work/shipped"
}

route_pkg_config() {
  command -v pkg-config >/dev/null || exit 77
  install_headers
  local flags
  read -r -a flags < <(PKG_CONFIG_PATH=$work/prefix/share/pkgconfig pkg-config --cflags --libs caching_allocator)
  "$CXX" -std=c++17 client/main.cpp "${flags[@]}" -o client/client
  client/client
}

route_single_header() {
  mkdir -p vendor/caching_allocator
  (cd vendor/caching_allocator && cmake -P "$root/cmake/single_header.cmake")
  local header=vendor/caching_allocator/caching_allocator.hpp
  grep -qE '^// caching_allocator [0-9]+\.[0-9]+\.[0-9]+' <(head -n 1 $header) || fail "no version at the top"
  grep -q 'BSD 3-Clause' <(head -n 5 $header) || fail "no licence at the top"
  cmake -DOUTPUT=vendor/other.hpp -DNAMESPACE=unused -P "$root/cmake/single_header.cmake"

  # A second copy joins the client's in one translation unit, and has a default pair of its own.
  cat >client/two_copies.cpp <<'END'
#define CACHING_ALLOCATOR_NAMESPACE vendored::inner
#include "other.hpp"
#undef CACHING_ALLOCATOR_NAMESPACE
#define main ClientMain
#include "main.cpp"
#undef main
#if defined(CACHING_ALLOCATOR_NAMESPACE) || defined(CACHING_ALLOCATOR_STREAM_ABI)
#error A macro leaked.
#endif
static_assert(sizeof(vendored::inner::DeviceBuffer<int>) == sizeof(caching_allocator::DeviceBuffer<int>));
int main() {
  const void* const theirs = &vendored::inner::DefaultHostAllocator();
  return theirs == &caching_allocator::DefaultHostAllocator() ? 1 : ClientMain();
}
END
  "$CXX" -std=c++17 "${warnings[@]}" -Ivendor -isystem "$cuda_includes" client/two_copies.cpp -o client/client \
    "$cuda_runtime" -ldl -lrt -pthread
  client/client

  # Compiled once, the client lacks the engine, and one file with a second macro supplies it.
  local once=(-std=c++17 "${warnings[@]}" -DCACHING_ALLOCATOR_COMPILED -Ivendor -isystem "$cuda_includes")
  printf '%s\n' '#define CACHING_ALLOCATOR_IMPLEMENTATION' '#include <caching_allocator/caching_allocator.hpp>' >engine.cpp
  "$CXX" "${once[@]}" -c client/main.cpp engine.cpp
  grep -q 'U .*MakePool' <(nm --demangle main.o) || fail "the client has compiled the engine"
  "$CXX" main.o engine.o -o client/client "$cuda_runtime" -ldl -lrt -pthread
  client/client
}

"route_${1//-/_}"
