# shellcheck shell=bash
# Paths and messages that every development script shares.

source_dir=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
build_dir=$(realpath -m "${YONDER_BUILD_DIR:-$source_dir/build}")
# shellcheck disable=SC2034  # read by the scripts that source this one
tools_dir=$source_dir/test/tools cache_dir=$build_dir/cache

# Absolute, so that it means the same in a script that runs elsewhere.
export YONDER_BUILD_DIR=$build_dir

# `./dev test full` sets this to "full", which adds the slow checks to each part.
tier=quick
is_quick() { [[ $tier == quick ]]; }

job_count() { echo "${YONDER_JOBS:-$(nproc)}"; }

say() { printf '==> %s\n' "$*" >&2; }

die() {
  printf 'dev: %s\n' "$*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

# quietly COMMAND...: shows its output only if it fails.
quietly() {
  local output status=0
  output=$("$@" 2>&1) || status=$?
  ((status == 0)) || echo "$output" >&2
  return "$status"
}
