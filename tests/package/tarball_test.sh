#!/usr/bin/env bash
# Packs a build, and tests the tarball. Usage: tarball_test.sh BUILD_FOLDER
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
# shellcheck source=tests/dropin/scratch.sh
source "$here/../dropin/scratch.sh"

cpack --config "$1/CPackConfig.cmake" -B "$work"
"$here/installation_test.sh" caching_allocator-*.tar.gz
