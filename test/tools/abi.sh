# shellcheck shell=bash
# Keeps the C interface as it was released.

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

readonly abi_baseline=$source_dir/test/c/baseline

# describe_abi STEM: writes STEM.abi, and STEM.constants for the enumerators that no function names.
describe_abi() {
  install_packages abigail-tools
  compile test/c/libc-interface.so
  # The handles' insides are not in the public headers, so they count as private.
  abidw --headers-dir "$source_dir/include/yonder" --drop-private-types \
    --exported-interfaces-only --drop-undefined-syms --no-corpus-path --no-comp-dir-path \
    --no-show-locs --no-elf-needed --no-architecture --type-id-style hash \
    --out-file "$1.abi" "$build_dir/test/c/libc-interface.so"
  # abidiff finds no change in a struct that it takes for private.
  grep -q "<var-decl name='struct_size'" "$1.abi" || die "abidw left out the public structs"
  grep -oE 'YONDER_\w+ = [0-9]+' "$source_dir/include/yonder/yonder.h" >"$1.constants"
}

check_abi() {
  local current=$build_dir/current
  describe_abi "$current"
  record program abi "the C interface" 120 \
    abidiff --no-added-syms "$abi_baseline.abi" "$current.abi"
  # grep's status is 1 if no released constant is missing, and 2 if it cannot read a file.
  # shellcheck disable=SC2016
  record program abi "the C constants" 10 \
    bash -c '[[ -s $1 ]] || exit 2; grep -vxFf "$2" "$1"; (($? == 1))' - \
    "$abi_baseline.constants" "$current.constants"
}
