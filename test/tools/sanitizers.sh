# shellcheck shell=bash
# Runs the suite, the wire tests and the unit tests under the sanitizers. Any report fails its process.

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# CUDA's driver does not run under the sanitizers. The HIP stand-in does, and brings streams.
readonly sanitizer_build_options=(
  "${unity_options[@]}" -Dcuda=disabled -Dtools=disabled -Dpython=disabled -Doptimization=1
)

install_sanitizers() { install_packages clang libclang-rt-dev llvm; }

# build_with_asan TARGET...: the fuzzers share this build, so it has their instrumentation too.
build_with_asan() {
  install_sanitizers
  local flags="-g1 -fsanitize=fuzzer-no-link '-fsanitize-coverage-allowlist=$tools_dir/fuzz-allowlist'"
  # The vptr check needs a file descriptor, and some cases use them all up. The function check
  # objects to the tests' calls into GPU runtimes, which use int in place of each enum.
  flags+=' -fno-sanitize=vptr,function'
  CC=clang CXX=clang++ build_in "$build_dir/asan" "${sanitizer_build_options[@]}" \
    -Db_sanitize=address,undefined -Db_lundef=false "-Dcpp_args=$flags" -- "$@"
}

build_with_tsan() {
  build_in "$build_dir/tsan" "${sanitizer_build_options[@]}" -Db_sanitize=thread -Dcpp_args=-g1 -- "$@"
}

standin_dir() { echo "$build_dir/$1/test/memory/hip_standin"; }

# export_sanitizer_options VARIANT: options from the environment come last, so they win.
export_sanitizer_options() {
  # The stand-in hides AMD's own runtime, which is not instrumented.
  LD_LIBRARY_PATH=$(standin_dir "$1")${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  export LD_LIBRARY_PATH YONDER_TEST_MEMORY=${YONDER_TEST_MEMORY:-host,sim}
  export ASAN_OPTIONS=detect_stack_use_after_return=1:${ASAN_OPTIONS:-}
  export UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1:${UBSAN_OPTIONS:-}
  export TSAN_OPTIONS=halt_on_error=1:suppressions=$tools_dir/tsan-suppressions:${TSAN_OPTIONS:-}
}

# record_suite VARIANT LABEL FILTER [VARIABLE=VALUE...]
record_suite() {
  record_in_background suite "$2 ($1)" "the suite" 900 \
    env -u FI_PROVIDER "${@:4}" "$build_dir/$1/test/yonder_tests" "$3"
}

# record_wire_and_unit_tests VARIANT
record_wire_and_unit_tests() {
  record_in_background program "wire ($1)" "the wire tests" 300 \
    env FI_PROVIDER=tcp "$build_dir/$1/test/wire/wire_tests"
  record_in_background program "unit ($1)" "the unit tests" 300 "$build_dir/$1/test/unit/unit_tests"
}

# record_stream_cases VARIANT
record_stream_cases() {
  if [[ ! -d $(standin_dir "$1") ]]; then
    record_outcome skipped "HIP stand-in ($1)" "the stream cases" "HIP's headers are not installed"
    return
  fi
  record_suite "$1" "local, HIP stand-in" '[streams]' YONDER_TEST_MEMORY=host,hip
  record_suite "$1" "tcp, HIP stand-in" '[streams]' YONDER_TEST_MEMORY=host,hip FI_PROVIDER=tcp
}

# run_under_asan [FILTER]
run_under_asan() {
  local filter='~[own-providers]~[huge]' strict_filter
  ! is_quick || filter+='~[many-pieces]'
  filter=${1:-$filter}
  strict_filter=$filter'~[local]'
  if (($# == 0)) && is_quick; then strict_filter='[core],[regions]'; fi
  build_with_asan sanitized
  export_sanitizer_options asan
  record_suite asan local "$filter"
  record_suite asan tcp "$filter~[local]" FI_PROVIDER=tcp
  record_suite asan strict:verbs "$strict_filter" FI_PROVIDER=strict FI_STRICT_PROFILE=verbs \
    FI_PROVIDER_PATH="$build_dir/asan/test/strict" YONDER_TEST_EXPECT_DIRECT=1
  if (($# == 0)); then
    record_wire_and_unit_tests asan
    record_stream_cases asan
    is_quick || record_suite asan rails '[nics],[failover],[shared],[line-rate]' \
      LSAN_OPTIONS="suppressions=$tools_dir/lsan-suppressions"
  fi
  wait
}

# run_under_tsan [FILTER]
run_under_tsan() {
  local filter='[concurrency],[faults],[handles],[atomics],[notifications],[connections],[chaos]'
  filter=${1:-$filter',[lanes]~[own-providers]'}
  build_with_tsan sanitized
  export_sanitizer_options tsan
  # A small machine would otherwise run each case on one lane.
  record_suite tsan local "$filter" YONDER_LANES=2
  record_suite tsan tcp "$filter" YONDER_LANES=2 FI_PROVIDER=tcp
  if (($# == 0)); then
    record_wire_and_unit_tests tsan
    record_stream_cases tsan
    is_quick || record_suite tsan rails '[failover]'
  fi
  wait
}
