# shellcheck shell=bash
# Fetches packages into a folder of the build, so nothing needs root and nothing outside it changes.
# Source this after `set -euo pipefail`. All messages go to stderr.

source_root=$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/..")

default_build_root() {
  if [[ -w $source_root || -w $source_root/build ]]; then
    echo "$source_root/build"
  else
    echo "${XDG_CACHE_HOME:-$HOME/.cache}/caching_allocator/$(cksum <<<"$source_root" | cut -d ' ' -f 1)"
  fi
}

build_root=$(readlink -m "${CACHING_ALLOCATOR_BUILD_DIR:-$(default_build_root)}")
packages_root=$build_root/packages

# shellcheck disable=SC2034  # For the scripts that name a compiler's package.
conda_platform=$(uname -m | sed 's/x86_64/64/; s/^/linux-/')

say() { echo "-- $*" >&2; }

die() {
  echo "error: $*" >&2
  exit 2
}

have() { command -v "$1" >/dev/null; }

# Shows a command's output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) && return
  echo "$output" >&2
  return 1
}

# apt-get or apt-cache, with package lists and downloads of our own.
private_apt() {
  local state=$packages_root/.apt
  mkdir -p "$state"/{lists,cache/archives}/partial
  "$1" -o Dir::State::Lists="$state/lists" -o Dir::Cache="$state/cache" -o Debug::NoLocking=true \
    -o APT::Sandbox::User="$(id -un)" "${@:2}"
}

# apt_offers PACKAGE OLDEST_VERSION
apt_offers() {
  have apt-get || return 1
  if [[ -z ${apt_lists_are_fresh:-} ]]; then
    # One unreachable source fails the update, and the others are still good.
    private_apt apt-get update >/dev/null 2>&1 || true
    apt_lists_are_fresh=true
  fi
  local version
  version=$(LC_ALL=C private_apt apt-cache policy "$1" | awk '$1 == "Candidate:" && $2 != "(none)" { print $2 }')
  [[ -n $version ]] && dpkg --compare-versions "$version" ge "$2"
}

# apt_unpack FOLDER PACKAGE...: the packages, and those of their dependencies that the system lacks.
apt_unpack() {
  local archives=$packages_root/.apt/cache/archives archive
  say "unpacking ${*:2} from the system's package sources into $1"
  rm -f "$archives"/*.deb
  quietly private_apt apt-get install --yes --download-only --reinstall --no-install-recommends "${@:2}" ||
    die "could not download ${*:2}"
  mkdir -p "$1"
  for archive in "$archives"/*.deb; do
    dpkg-deb --extract "$archive" "$1"
  done
}

find_conda() {
  local client
  for client in micromamba mamba conda "$packages_root/.micromamba/bin/micromamba"; do
    command -v "$client" && return
  done
  return 1
}

# No distribution that needs conda-forge packages a client for it, but PyPI has the conda project's own library.
bootstrap_conda() {
  local library=$packages_root/.rattler
  if ! python3 -m pip --version >/dev/null 2>&1; then
    apt_offers python3-pip 0 || die "conda-forge is needed: install micromamba, mamba or conda, or Python with pip"
    apt_unpack "$packages_root/.pip" python3-pip
    local -x PATH=$PATH:$packages_root/.pip/usr/bin PYTHONPATH=$packages_root/.pip/usr/lib/python3/dist-packages
    local -x LD_LIBRARY_PATH
    LD_LIBRARY_PATH=$packages_root/.pip/usr/lib/$(uname -m)-linux-gnu
  fi
  say "installing py-rattler from PyPI, and with it micromamba from conda-forge, into $packages_root"
  quietly python3 -m pip install --upgrade --target "$library" 'py-rattler>=0.20,<1' ||
    die "could not install py-rattler; install micromamba, mamba or conda and run this again"
  PYTHONPATH=$library quietly python3 "$source_root/scripts/install_micromamba.py" "$packages_root/.micromamba" ||
    die "could not install micromamba; install it, mamba or conda and run this again"
}

# conda_install FOLDER [--no-deps] SPECIFICATION...
conda_install() {
  find_conda >/dev/null || bootstrap_conda
  say "installing ${*:2} from conda-forge into $1"
  rm -rf "$1"
  quietly "$(find_conda)" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:2}" ||
    die "could not install ${*:2} from conda-forge"
}

# Puts what has been fetched so far where the shell and CMake look.
use_packages() {
  local prefix
  for prefix in "$packages_root"/*{,/usr}; do
    [[ -d $prefix && :${CMAKE_PREFIX_PATH:-}: != *":$prefix:"* ]] || continue
    export CMAKE_PREFIX_PATH=$prefix${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
    [[ -d $prefix/bin ]] || continue
    export PATH=$prefix/bin:$PATH
    if [[ $prefix == */usr ]]; then
      LD_LIBRARY_PATH=$prefix/lib/$(uname -m)-linux-gnu${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
      export LD_LIBRARY_PATH
    fi
  done
}

# provide NAME APT_PACKAGE OLDEST_VERSION CONDA_ARGUMENT...
provide() {
  local folder=$packages_root/$1 parts
  if ! find_conda >/dev/null && apt_offers "$2" "$3"; then
    # A package's other halves, such as libfmt9, must lie beside it even if the system has them.
    mapfile -t parts < <(LC_ALL=C private_apt apt-cache depends --important "$2" |
      awk -v name="${1,,}" '$1 == "Depends:" && index($2, name) { print $2 }')
    apt_unpack "$folder" "$2" "${parts[@]}"
  else
    conda_install "$folder" "${@:4}"
  fi
  use_packages
}
