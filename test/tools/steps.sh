# shellcheck shell=bash
# Runs ./dev commands one after another, also after one has failed, and adds up their results.

source "$(dirname "${BASH_SOURCE[0]}")/results.sh"

begin_steps() {
  rm -rf "$build_dir/results"
  begin_results steps
  step_times=()
}

format_time() { printf '%3d:%02d' $(($1 / 60)) $(($1 % 60)); }

# step MINUTES COMMAND...: counts as a test itself, because it may fail before it has recorded any.
step() {
  local start=$SECONDS
  record program step "${*:2}" $(($1 * 60)) "${@:2}"
  step_times+=("$(format_time $((SECONDS - start)))  $outcome  ${*:2}")
  say "${step_times[-1]}"
}

end_steps() {
  printf '\nMinutes and seconds of each step:\n'
  printf '%s\n' "${step_times[@]}" "$(format_time "$SECONDS")  in all"
  summarize "$build_dir"/results/*
}
