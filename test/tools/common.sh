# shellcheck shell=bash
# Paths and messages that every development script shares.

source_dir=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
build_dir=$(realpath -m "${YONDER_BUILD_DIR:-$source_dir/build}")
# shellcheck disable=SC2034  # read by the scripts that source this one
tools_dir=$source_dir/test/tools cache_dir=$build_dir/cache

# Absolute, so that it means the same in a script that runs elsewhere.
export YONDER_BUILD_DIR=$build_dir

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'dev: %s\n' "$*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }
