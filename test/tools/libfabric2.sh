# shellcheck shell=bash
# Runs the suite on conda-forge's libfabric 2.x, with the binaries built against the system's.

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

readonly libfabric2_specification='libfabric1=2.6'

# link_runtime PREFIX DIRECTORY: links libfabric and what it loads from the environment, and no
# more, so that the environment's C++ runtime does not displace the system's.
link_runtime() {
  local libfabric=$1/lib/libfabric.so.1 library
  rm -rf "$2"
  mkdir -p "$2"
  ln -s "$libfabric" "$2"
  while read -r library; do
    [[ $library != "$1"/* ]] || ln -s "$library" "$2"
  done < <(ldd "$libfabric" | sed -n 's/.* => \(.*\) (0x.*/\1/p')
}

# Prints the version of the libfabric that a program gets, so that no label claims another.
loaded_libfabric_version() {
  python3 -c 'import ctypes
print(*divmod(ctypes.CDLL("libfabric.so.1").fi_version(), 1 << 16), sep=".")'
}

# run_on_libfabric2 [CATCH2_ARGUMENT...]
run_on_libfabric2() {
  local runtime=$cache_dir/libfabric2 prefix version
  local library_path=$runtime${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  if ! have micromamba; then
    record_outcome skipped "libfabric 2.x" "the suite" "micromamba is not installed"
    return
  fi
  prefix=$(conda_environment libfabric2 "$libfabric2_specification") ||
    die "could not get $libfabric2_specification from conda-forge"
  link_runtime "$prefix" "$runtime"
  version=$(LD_LIBRARY_PATH=$library_path loaded_libfabric_version)
  [[ $version == 2.* ]] || die "libfabric $version is loaded in place of the one in $runtime"

  FI_PROVIDER=tcp YONDER_TEST_OTHER_LIBFABRIC=$runtime \
    record suite "libfabric $(loaded_libfabric_version) with $version" "the cross-version cases" \
    300 "$build_dir/test/yonder_tests" '[versions]'
  local -x LD_LIBRARY_PATH=$library_path
  choose_cases "$@"
  "$tools_dir/provider-suite" " (libfabric $version)" tcp sockets shm -- "${cases[@]}"
  # The VM is slow, and `./dev test verbs` runs more there on the system's libfabric.
  if (($# == 0)) && is_quick; then cases=('[core]'); fi
  run_on_verbs " (libfabric $version)" verbs -- "${cases[@]}"
}
