# shellcheck shell=bash
# Builds the libFuzzer targets and runs them. Each run adds to the corpus that the last one left.

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

readonly fuzz_targets=(descriptor wire)

# run_fuzzers [SECONDS]
run_fuzzers() {
  local seconds=${1:-600} folder=$build_dir/fuzz programs=$build_dir/asan/test/wire target
  [[ $seconds =~ ^[1-9][0-9]*$ ]] || die "SECONDS is a whole number above 0, not '$seconds'"
  install_packages iproute2
  build_with_asan test/wire/fuzz_seeds "${fuzz_targets[@]/#/test/wire/fuzz_}"
  export_sanitizer_options asan
  export FI_PROVIDER=tcp
  mkdir -p "$folder"
  "$programs/fuzz_seeds" "$folder/seeds"
  for target in "${fuzz_targets[@]}"; do
    mkdir -p "$folder/corpus/$target"
    record_in_background program fuzz "the $target target" $((seconds + 300)) \
      "$tools_dir/on-loopback" \
      "$programs/fuzz_$target" "$folder/corpus/$target" "$folder/seeds/$target" \
      -max_total_time="$seconds" -seed="${YONDER_TEST_SEED:-0}" -max_len=2048 -timeout=60 \
      -malloc_limit_mb=64 -artifact_prefix="$folder/$target-" -verbosity=0 -print_final_stats=1
  done
  wait
}
