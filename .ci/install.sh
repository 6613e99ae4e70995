# shellcheck shell=bash
# Installs what CI needs beyond what tests/run fetches for itself.

# shellcheck source=scripts/build.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/build.sh"

# install_system_package COMMAND PACKAGE
install_system_package() {
  have "$1" && return
  apt_offers "$2" 0 || return 1
  local as_root=()
  ((EUID == 0)) || as_root=(sudo --non-interactive)
  say "installing $2 with apt-get"
  "${as_root[@]}" apt-get update >/dev/null 2>&1 || true
  quietly "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "$2"
}

install_from_conda() {
  conda_install "$packages_root/$1" "${@:2}"
  use_packages
}

install_ci_tools() {
  local tool
  for tool in g++ git python3; do
    install_system_package $tool $tool || die "could not install $tool"
  done
  install_system_package g++-12 g++-12 || die "could not install GCC 12"
  install_system_package update-ca-certificates ca-certificates || true
  install_system_package ninja ninja-build || install_from_conda ninja ninja
  install_system_package pkg-config pkg-config || install_from_conda pkg-config pkg-config
  install_system_package clang++ clang || die "could not install clang"
  install_system_package ctags-universal universal-ctags || die "could not install Universal Ctags"
  install_system_package shellcheck shellcheck || install_from_conda shellcheck shellcheck
  if ! install_system_package clang-format-22 clang-format-22 ||
    ! install_system_package clang-tidy-22 clang-tidy-22; then
    install_from_conda clang-tools clang-tools=22
    for tool in clang-format clang-tidy; do
      [[ -e $packages_root/clang-tools/bin/$tool-22 ]] || ln -s $tool "$packages_root/clang-tools/bin/$tool-22"
    done
  fi
  if ! have ruff || ! have mypy; then
    # Only these two are linked into PATH: their Python must not replace the system's.
    conda_install "$packages_root/.python-linters" ruff mypy
    mkdir -p "$packages_root/python-linters/bin"
    ln -sf "$packages_root"/.python-linters/bin/{ruff,mypy} "$packages_root/python-linters/bin"
    use_packages
  fi
  if ! have lychee; then
    # Likewise: its OpenSSL must not replace the system's.
    conda_install "$packages_root/.lychee" lychee=0.23
    mkdir -p "$packages_root/lychee/bin"
    ln -sf "$packages_root/.lychee/bin/lychee" "$packages_root/lychee/bin"
    use_packages
  fi
  find_nvcc || install_from_conda cuda cuda-version=13.0 cuda-nvcc-impl cuda-cudart-dev cuda-cudart-static \
    cuda-driver-dev cuda-nvtx-dev libcurand-dev
}

# unpack_headers NAME HEADER CONDA_SPECIFICATION...: prints the include folder that holds HEADER.
# The folder is hidden from use_packages, so that no build finds these headers by accident.
unpack_headers() {
  local prefix=$packages_root/.headers/$1 header=
  [[ ! -d $prefix ]] || header=$(find "$prefix" -path "*/$2" -print -quit)
  if [[ -z $header ]]; then
    conda_install "$prefix" --no-deps "${@:3}"
    header=$(find "$prefix" -path "*/$2" -print -quit)
  fi
  [[ -n $header ]] || die "${*:3} holds no $2"
  echo "${header%/"$2"}"
}

# Has tests/headers check against the oldest toolkit that we support, and against CCCL's later spellings.
install_other_headers() {
  local cuda cccl
  cuda=$(unpack_headers cuda-12.0 cuda_runtime_api.h {cuda-cudart-dev,cuda-nvcc-dev,cuda-cccl}_"$conda_platform"=12.0)
  cccl=$(unpack_headers cccl cub/util_allocator.cuh cccl=3.2.0)
  CMAKE_ARGS+=" -DCACHING_ALLOCATOR_OLDEST_CUDA_INCLUDE_DIR=$cuda -DCACHING_ALLOCATOR_NEWEST_CCCL_INCLUDE_DIR=$cccl"
}

# conda_compiler FOLDER PROGRAM CONDA_SPECIFICATION: prints the program's path. It is kept off PATH.
conda_compiler() {
  local prefix=$packages_root/.compilers/$1
  [[ -x $prefix/bin/$2 ]] || conda_install "$prefix" "$3"
  echo "$prefix/bin/$2"
}

# conda-forge's GCC has a system root of its own. The wrapper lets it also see the libraries that the system has.
conda_gcc() {
  local real wrapper=$packages_root/.compilers/gcc-$1/g++
  real=$(conda_compiler "gcc-$1" "$(uname -m)-conda-linux-gnu-g++" "gxx_impl_$conda_platform=$1") || return
  printf '#!/usr/bin/env bash\nexec %q -idirafter /usr/include "$@"\n' "$real" >"$wrapper"
  chmod +x "$wrapper"
  echo "$wrapper"
}

# Sets gcc_12 and gcc_13, which compile everything, and has tests/headers check with the oldest and newest compilers.
# The versions are pinned, so that a new release's warnings fail the commit that takes it up and no other.
install_compilers() {
  local oldest_gcc newest_gcc newest_clang newest_cmake
  # shellcheck disable=SC2034  # For .ci/run.
  gcc_12=$(command -v g++-12)
  gcc_13=$(conda_gcc 13)
  oldest_gcc=$(conda_gcc 11)
  newest_gcc=$(conda_gcc 16)
  newest_clang=$(conda_compiler clang-23 clang++ clangxx=23)
  CMAKE_ARGS+=" -DCACHING_ALLOCATOR_OTHER_COMPILERS=$oldest_gcc;$gcc_13;$newest_gcc;$newest_clang"
  newest_cmake=$(conda_compiler cmake-4.4 cmake cmake=4.4)
  CMAKE_ARGS+=" -DCACHING_ALLOCATOR_NEWEST_CMAKE=$newest_cmake"
}

pytorch_root=$packages_root/.pytorch

# PyTorch's requirements are several GiB, most of them libraries that a whole toolkit has too. So it first gets only
# the others, and all of them only if it then cannot start.
install_pytorch() {
  local release=torch==2.11.0 python=$pytorch_root/bin/python
  local libraries=(nvidia-cufile==1.15.1.6 nvidia-cusparselt-cu13==0.8.0 nvidia-nvshmem-cu13==3.4.5)
  local pip=(quietly "$python" -m pip install --no-compile --no-cache-dir)
  [[ ! -f $pytorch_root/$release ]] || return 0
  say "installing $release from PyPI into $pytorch_root"
  python3 -m venv --clear "$pytorch_root" >/dev/null 2>&1 ||
    { install_system_package python3-venv python3-venv && quietly python3 -m venv --clear "$pytorch_root"; } || return
  "${pip[@]}" pytest numpy filelock typing-extensions sympy networkx jinja2 fsspec || return
  "${pip[@]}" --no-deps $release "${libraries[@]}" || return
  "$python" -c 'import torch' 2>/dev/null || "${pip[@]}" $release || return
  touch "$pytorch_root/$release"
}
