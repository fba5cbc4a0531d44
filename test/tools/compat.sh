# shellcheck shell=bash
# Builds the last release from the git history, for the tests in test/compat.

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

readonly release_commit=e914a402a2910b7f38b22e99ab3035388a569521
# test/compat/meson.build knows this place too.
readonly release_dir=$build_dir/release

unpack_release() {
  # The release is unpacked again whenever this file changes what is done to it.
  [[ ! $release_dir/commit -nt ${BASH_SOURCE[0]} ]] || return 0
  install_packages git
  git -C "$source_dir" cat-file -e "$release_commit" ||
    die "the release is not in this checkout's history; run 'git fetch --unshallow'"
  rm -rf "$release_dir"
  mkdir -p "$release_dir/source"
  git -C "$source_dir" archive "$release_commit" | tar --extract --directory "$release_dir/source"
  # The release refused arrays that are not contiguous. Its checks of that alone no longer apply.
  sed -i -e '/contiguous"/d' -e '/for array in (square.T/d' \
    "$release_dir"/source/test/python/test_{core,arrays}.py
  # Its check of the longest notification moves to today's limit.
  sed -i 's/std::string(4097,/std::string(kMiB + 1,/' "$release_dir/source/test/suite/notifications.cpp"
  echo "$release_commit" >"$release_dir/commit"
}

# compile_release FOLDER MESON_OPTION... -- TARGET...
compile_release() {
  local source_dir=$release_dir/source
  build_in "$release_dir/$1" -Doptimization=0 -Dhip=disabled "${@:2}"
}

build_release() {
  unpack_release
  # The release was not written for unity builds, but these targets compile in groups of four.
  compile_release build -Dunity=on -Dunity_size=4 -- \
    python/yonder test/c/interface_test apps/{c_read,gpu_read_server,gpu_read_client,map_fill}
  is_quick || compile_release suite -Dtools=disabled -Dpython=disabled -- test/yonder_tests
}

# Runs the release's own C++ suite, as the release built it, on today's library.
record_released_suite() {
  local suite=$release_dir/suite/test/yonder_tests filter='~[own-providers]~[huge]'
  local -x LD_LIBRARY_PATH=$build_dir/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  [[ $(ldd "$suite") == *"=> $build_dir/lib/libyonder.so"* ]] || die "$suite loads another library"
  record_in_background suite "release 0.1, default" "its suite" 900 env -u FI_PROVIDER "$suite" "$filter"
  record_in_background suite "release 0.1, tcp" "its suite" 900 env FI_PROVIDER=tcp "$suite" "$filter~[local]"
  wait
}

test_compatibility() {
  build_release
  record_tests_of_tier --suite compat
  is_quick || record_released_suite
}
