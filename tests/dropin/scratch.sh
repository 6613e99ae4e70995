# shellcheck shell=bash
# Moves a test script to the empty folder `work`, which is removed at its end.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit
export LC_ALL=C

fail() {
  echo "FAILED: $*"
  exit 1
}

# make_repository CHECKOUT: commits what a client needs of the checkout to the new repository `origin`.
make_repository() {
  git init --quiet --initial-branch main origin
  cp -r "$1"/{CMakeLists.txt,LICENSE,pyproject.toml,caching_allocator,cmake} origin
  git -C origin add .
  git -C origin -c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false commit --quiet -m Snapshot
}
