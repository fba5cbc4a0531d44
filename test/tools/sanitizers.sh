# shellcheck shell=bash
# Runs the suite and the wire tests under the sanitizers. Any report fails its process.

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# Options from the environment come last, so they win.
export_sanitizer_options() {
  export ASAN_OPTIONS=detect_stack_use_after_return=1:${ASAN_OPTIONS:-}
  export UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1:${UBSAN_OPTIONS:-}
  export TSAN_OPTIONS=halt_on_error=1:suppressions=$tools_dir/tsan-suppressions:${TSAN_OPTIONS:-}
}

# record_suite VARIANT LABEL FILTER [VARIABLE=VALUE...]
record_suite() {
  record suite "$2 ($1)" "the suite" 600 \
    env -u FI_PROVIDER "${@:4}" "$build_dir/$1/test/yonder_tests" "$3"
}

# record_wire_tests VARIANT
record_wire_tests() {
  record program "wire ($1)" "the wire tests" 300 \
    env FI_PROVIDER=tcp "$build_dir/$1/test/wire/wire_tests"
}

# run_under_asan [FILTER]
run_under_asan() {
  local filter=${1:-'~[own-providers]~[huge]'}
  build_variant asan -Db_sanitize=address,undefined -- \
    test/yonder_tests test/wire/wire_tests test/strict/libstrict-fi.so
  export_sanitizer_options
  (($#)) || record_wire_tests asan
  record_suite asan local "$filter"
  record_suite asan tcp "$filter~[local]" FI_PROVIDER=tcp
  record_suite asan strict:verbs "$filter~[local]" FI_PROVIDER=strict FI_STRICT_PROFILE=verbs \
    FI_PROVIDER_PATH="$build_dir/asan/test/strict" YONDER_TEST_EXPECT_DIRECT=1
}

# run_under_tsan [FILTER]
run_under_tsan() {
  local filter=${1:-'[concurrency],[faults],[handles],[atomics],[notifications],[lanes]~[own-providers]'}
  build_variant tsan -Db_sanitize=thread -- test/yonder_tests test/wire/wire_tests
  export_sanitizer_options
  (($#)) || record_wire_tests tsan
  # A small machine would otherwise run each case on one lane.
  record_suite tsan local "$filter" YONDER_LANES=2
  record_suite tsan tcp "$filter" YONDER_LANES=2 FI_PROVIDER=tcp
}
