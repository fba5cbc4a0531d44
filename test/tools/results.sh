# shellcheck shell=bash
# Records runs in $YONDER_RESULTS_DIR, in the form that summary.py reads.

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# begin_results NAME
begin_results() {
  export YONDER_RESULTS_DIR=$build_dir/results/$1
  rm -rf "$YONDER_RESULTS_DIR"
  mkdir -p "$YONDER_RESULTS_DIR"
}

# write_run FILE KIND LABEL NAME OUTCOME REASON
write_run() {
  mkdir -p "${1%/*}" # the run may have been a build that started afresh
  printf '%s\t%s\t%s\t%s\t%s\n' "${@:2}" >"$1"
}

new_run_file() { mktemp --suffix=.run "$YONDER_RESULTS_DIR/XXXXXX"; }

# record KIND LABEL NAME SECONDS COMMAND...: sets `outcome` to passed or failed.
# A KIND of "suite" must report a passed case; a "program" is judged by its exit status.
record() {
  local run seconds=$4 status=0 identity=("$1" "$2" "$3") environment=() reason
  say "$2: $3"
  run=$(new_run_file)
  # Written first, so that the run still counts if its machine stops.
  write_run "$run" "${identity[@]}" failed "it never finished"
  [[ $1 != suite ]] || environment=("YONDER_TEST_LABEL=$2" "YONDER_TEST_RESULTS=${run%.run}.tsv")
  # The shell makes background jobs ignore Ctrl-C, which tests would inherit.
  env --default-signal=INT,QUIT "${environment[@]}" \
    timeout --foreground --kill-after 10 "$seconds" "${@:5}" || status=$?
  case $status in
    0) outcome=passed reason= ;;
    124) outcome=failed reason="it ran out of time" ;;
    *) outcome=failed reason="exit status $status" ;;
  esac
  write_run "$run" "${identity[@]}" "$outcome" "$reason"
}

# Like record, but as one of job_count background jobs, whose output is shown only if it fails.
# Call `wait` before summarize.
record_in_background() {
  while (($(jobs -pr | wc -l) >= $(job_count))); do
    wait -n || true
  done
  {
    local log start=$SECONDS
    log=$(mktemp --suffix=.log "$YONDER_RESULTS_DIR/XXXXXX")
    record "$@" &>"$log"
    [[ $outcome == passed ]] || cat "$log" >&2
    say "$2: $3 $outcome in $((SECONDS - start)) s"
  } &
}

# record_outcome failed|skipped LABEL NAME REASON
record_outcome() { write_run "$(new_run_file)" program "$2" "$3" "$1" "$4"; }

# record_meson_tests BUILD_DIRECTORY [MESON_TEST_ARGUMENT...]
record_meson_tests() {
  local log=$1/meson-logs/testlog-meson-wrapper.json status=0
  rm -f "$log"
  meson test --no-rebuild --print-errorlogs --num-processes "$(job_count)" \
    --wrapper "'$tools_dir/meson-wrapper'" -C "$@" || status=$?
  if [[ ! -s $log ]]; then
    record_outcome failed default "meson test" "it ran no test"
    return
  fi
  cp "$log" "$YONDER_RESULTS_DIR/meson.json"
  if ((status != 0)) && summarize "$YONDER_RESULTS_DIR" >/dev/null; then
    record_outcome failed default "meson test" "exit status $status"
  fi
}

# record_tests_of_tier [MESON_TEST_ARGUMENT...]
record_tests_of_tier() {
  local slow=()
  ! is_quick || slow=(--no-suite full)
  record_meson_tests "$build_dir" "${slow[@]}" "$@"
}

# summarize [DIRECTORY...]: fails if anything did.
summarize() { python3 "$tools_dir/summary.py" "${@:-$YONDER_RESULTS_DIR}"; }
