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

# record KIND LABEL NAME SECONDS COMMAND...
# A KIND of "suite" must report a passed case; a "program" is judged by its exit status.
record() {
  local run seconds=$4 status=0 identity=("$1" "$2" "$3") environment=()
  say "$2: $3"
  run=$(new_run_file)
  # Written first, so that the run still counts if its machine stops.
  write_run "$run" "${identity[@]}" failed "it never finished"
  [[ $1 != suite ]] || environment=("YONDER_TEST_LABEL=$2" "YONDER_TEST_RESULTS=${run%.run}.tsv")
  env "${environment[@]}" timeout --foreground --kill-after 10 "$seconds" "${@:5}" || status=$?
  case $status in
    0) write_run "$run" "${identity[@]}" passed "" ;;
    124) write_run "$run" "${identity[@]}" failed "it ran out of time" ;;
    *) write_run "$run" "${identity[@]}" failed "exit status $status" ;;
  esac
}

# record_outcome failed|skipped LABEL NAME REASON
record_outcome() { write_run "$(new_run_file)" program "$2" "$3" "$1" "$4"; }

# record_meson_tests BUILD_DIRECTORY [MESON_TEST_ARGUMENT...]
record_meson_tests() {
  local log=$1/meson-logs/testlog-meson-wrapper.json status=0
  rm -f "$log"
  meson test --print-errorlogs --wrapper "'$tools_dir/meson-wrapper'" -C "$@" ||
    status=$?
  if [[ ! -s $log ]]; then
    record_outcome failed default "meson test" "it ran no test"
    return
  fi
  cp "$log" "$YONDER_RESULTS_DIR/meson.json"
  if ((status != 0)) && summarize "$YONDER_RESULTS_DIR" >/dev/null; then
    record_outcome failed default "meson test" "exit status $status"
  fi
}

# summarize [DIRECTORY...]: fails if anything did.
summarize() { python3 "$tools_dir/summary.py" "${@:-$YONDER_RESULTS_DIR}"; }
