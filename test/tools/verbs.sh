# shellcheck shell=bash
# Finds somewhere to run on verbs: this machine's RDMA device, or else the Soft-RoCE VM.

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# Prints the network interfaces of the active RDMA ports: RoCE's first, then IPoIB's.
active_rdma_interfaces() {
  local port
  for port in /sys/class/infiniband/*/ports/*; do
    grep -qs ': ACTIVE$' "$port/state" || continue
    cat "$port/gid_attrs/ndevs/0" 2>/dev/null || ls "$port/../../device/net" 2>/dev/null || true
  done
}

# Prints the IPv4 address of an active RDMA device, or fails.
rdma_address() {
  local interface
  for interface in $(active_rdma_interfaces); do
    if [[ $(ip -4 -oneline address show dev "$interface" up) =~ inet\ ([0-9.]+) ]]; then
      echo "${BASH_REMATCH[1]}"
      return
    fi
  done
  return 1
}

# choose_cases [CATCH2_ARGUMENT...]: sets `cases` to those, or else to the tier's filter.
choose_cases() {
  cases=("$@")
  if (($# == 0)) && is_quick; then
    cases=('~[own-providers]~[local]~[huge]~[scale]~[many-pieces]')
  else
    # Two runs of the cases past 4 GiB do not fit in memory at once.
    export YONDER_JOBS=1
  fi
}

# run_on_verbs LABEL_SUFFIX PROVIDER... [-- CATCH2_ARGUMENT...]
run_on_verbs() {
  local label=verbs$1 address status=0
  install_packages iproute2
  if [[ ${YONDER_VERBS:-} != vm ]] && address=$(rdma_address); then
    say "Using this machine's RDMA device at $address (YONDER_VERBS=vm uses the VM instead)"
    YONDER_TEST_HOST=$address "$tools_dir/provider-suite" "$@"
    return
  fi

  "$source_dir/test/vm/run" --writable "$YONDER_RESULTS_DIR" "$tools_dir/provider-suite" "$@" ||
    status=$?
  record_vm_status "$label" "$status"
}

# record_vm_status LABEL STATUS
record_vm_status() {
  local label=$1 status=$2
  case $status in
    0) ;;
    77) record_outcome skipped "$label" "the suite" "no RDMA device, and no VM on this machine" ;;
    124) record_outcome failed "$label" "the Soft-RoCE VM" "it ran out of time" ;;
    *) record_outcome failed "$label" "the Soft-RoCE VM" "exit status $status" ;;
  esac
}

run_on_two_devices() {
  local status=0
  "$source_dir/test/vm/run" --writable "$YONDER_RESULTS_DIR" "$source_dir/test/vm/two-devices" \
    "$tools_dir/provider-suite" " (two devices)" verbs -- '[rdma],[core]' || status=$?
  record_vm_status "verbs (two devices)" "$status"
}

# test_verbs [CATCH2_ARGUMENT...]
test_verbs() {
  choose_cases "$@"
  if (($# == 0)) && is_quick; then
    run_on_verbs "" verbs -- "${cases[@]}"
    run_on_verbs "" 'verbs;ofi_rxm' -- '[core]'
  else
    run_on_verbs "" verbs 'verbs;ofi_rxm' -- "${cases[@]}"
  fi
  (($# > 0)) || run_on_two_devices
}
