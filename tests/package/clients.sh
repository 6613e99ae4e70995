# shellcheck shell=bash
# What the tests of the packages share. Sourcing this moves to an empty folder outside the checkout.
root=$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/../..")
# shellcheck source=tests/dropin/scratch.sh
source "$root/tests/dropin/scratch.sh"

# write_client FOLDER README: a CMake project of the README's first program. It takes GIT_URL, SUBDIRECTORY or neither.
write_client() {
  mkdir "$1"
  awk '/^```$/ && inside { exit } inside; /^```cpp$/ { inside = 1 }' "$2" >"$1/app.cu"
  cp "$root/tests/dropin/client/adopt.cmake" "$1"
  cat >"$1/CMakeLists.txt" <<'EOF'
cmake_minimum_required(VERSION 3.25)
project(app LANGUAGES CXX CUDA)
include(adopt.cmake)
add_executable(app app.cu)
target_link_libraries(app PRIVATE caching_allocator::caching_allocator)
EOF
}

# build_readme_program README CMAKE_ARGUMENT...
build_readme_program() {
  write_client app "$1"
  cmake -S app -B app/out "${@:2}"
  cmake --build app/out
}
