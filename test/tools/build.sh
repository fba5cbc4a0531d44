# shellcheck shell=bash
# Installs what the build needs, configures it and builds it.

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

readonly build_packages=(
  g++ meson ninja-build 'pkgconf|pkg-config' python3
  libfabric-dev libfabric-bin rdma-core ibverbs-providers libibverbs-dev
  libsodium-dev libcli11-dev nlohmann-json3-dev 'libcatch2-dev|catch2'
)
readonly python_packages=(python3-dev python3-pybind11 pybind11-dev)
declare -rA optional_packages=(
  [libamdhip64-dev]="the HIP back end"
  [libegl-dev]="the OpenGL example"
  [libgl-dev]="the OpenGL example"
  [libopengl-dev]="the OpenGL example"
)
readonly oldest_libfabric=1.17
# Compiling a target's files in groups parses and instantiates the standard headers far less often.
readonly unity_options=(-Dunity=on -Dunity_size=20)

install_build_packages() {
  install_packages "${build_packages[@]}"
  local version
  if version=$(pkg-config --modversion libfabric 2>/dev/null) &&
    ! pkg-config --atleast-version "$oldest_libfabric" libfabric; then
    die "this machine has libfabric $version, and Yonder needs $oldest_libfabric or later.
Debian 12 and Ubuntu 24.04 have it. Elsewhere, install a newer libfabric and add its folders to
PKG_CONFIG_PATH, LD_LIBRARY_PATH and PATH."
  fi
}

install_test_packages() {
  install_build_packages
  install_packages "${python_packages[@]}"
  local name
  for name in "${!optional_packages[@]}"; do
    install_optional_package "$name" "${optional_packages[$name]}"
  done
}

# The Python tests skip what needs these, and PyTorch is large, so `./dev test` does not get them.
install_array_libraries() {
  local name
  for name in python3-numpy python3-prometheus-client python3-torch python3-mpi4py openmpi-bin; do
    install_optional_package "$name" "tests of the Python package"
  done
}

# configure [MESON_OPTION...]
configure() {
  local stamp=$build_dir/meson-private/optional-packages optional='' name
  for name in "${!optional_packages[@]}" "${python_packages[@]}"; do
    ! is_installed "$name" || optional+="$name,"
  done
  if [[ ! -f $build_dir/build.ninja ]]; then
    meson setup "${unity_options[@]}" "$@" "$build_dir" "$source_dir"
  elif [[ -f $stamp && $(<"$stamp") != "$optional" ]]; then
    # Meson remembers that a header was missing for as long as the build directory lives.
    meson setup --wipe "$@" "$build_dir" "$source_dir"
  elif (($#)); then
    meson setup --reconfigure "$@" "$build_dir" "$source_dir"
  fi
  echo "$optional" >"$stamp"
}

# compile [TARGET...]
compile() {
  # Away from a terminal, ninja would print a line for each file.
  local quiet=()
  [[ -t 1 ]] || quiet=(--quiet)
  ninja -C "$build_dir" -j "$(job_count)" "${quiet[@]}" "$@"
}

build_apps() {
  install_build_packages
  configure
  compile apps/gpu_read_server apps/gpu_read_client apps/yonder
}

# build_everything [MESON_OPTION...]
build_everything() {
  install_test_packages
  configure "$@"
  compile
}

# build_in DIRECTORY MESON_OPTION... -- [TARGET...]: a further build, beside the main one.
build_in() {
  local build_dir=$1 options=()
  shift
  while [[ $1 != -- ]]; do
    options+=("$1")
    shift
  done
  install_test_packages
  if [[ ! -f $build_dir/build.ninja ]]; then
    say "Configuring $build_dir"
    quietly meson setup "${options[@]}" "$build_dir" "$source_dir"
  fi
  compile "${@:2}"
}
