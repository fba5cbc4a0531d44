# shellcheck shell=bash
# Keeps the C interface as it was released.

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

readonly abi_baseline=$source_dir/test/c/baseline.abi

# describe_abi FILE
describe_abi() {
  install_packages abigail-tools
  compile test/c/libc-interface.so
  # The handles' insides are not in the header, so they count as private.
  abidw --header-file "$source_dir/include/yonder/yonder.h" --drop-private-types \
    --exported-interfaces-only --drop-undefined-syms --no-corpus-path --no-comp-dir-path \
    --no-show-locs --no-elf-needed --no-architecture --type-id-style hash \
    --out-file "$1" "$build_dir/test/c/libc-interface.so"
}

check_abi() {
  describe_abi "$build_dir/current.abi"
  record program abi "the C interface" 120 abidiff --no-added-syms "$abi_baseline" "$build_dir/current.abi"
}
