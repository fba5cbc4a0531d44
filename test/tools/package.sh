# shellcheck shell=bash
# Builds the Debian package and the wheels, and uses them from outside the checkout.

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
source "$tools_dir/wheel.sh"

readonly package_dir=$build_dir/package

# A clean copy that is a repository of its own, with changes that are not committed yet.
copy_sources() {
  install_packages git
  rm -rf "$package_dir"
  mkdir -p "$package_dir/source"
  (cd "$source_dir" && project_files | tar --create --null --ignore-failed-read --files-from -) |
    tar --extract --directory "$package_dir/source"
  git -C "$package_dir/source" init --quiet
  git -C "$package_dir/source" add --all
  git -C "$package_dir/source" -c user.name=yonder -c user.email= commit --quiet --message Sources
}

make_debian_package() {
  install_packages debhelper dpkg-dev build-essential
  say "Building the Debian package"
  (cd "$package_dir/source" &&
    quietly dpkg-buildpackage --build=binary --no-sign --jobs="$(job_count)")
}

# make_packages [PYTHON_VERSION...]
make_packages() {
  install_test_packages
  copy_sources
  make_debian_package
  make_wheels "$package_dir/source" "$package_dir" "$@"
  say "Built $(echo "$package_dir"/*.deb "$package_dir"/*.whl)"
}

# use_package NAME CONSUMER_ARGUMENT...
use_package() { record program package "$1" 900 "$source_dir/test/package/consumers" "${@:2}"; }

test_debian_package() {
  if is_installed yonder; then
    record_outcome skipped package "the Debian package" "another one is installed already"
    return
  fi
  local how
  install_packages cmake
  make_debian_package
  apt_get install --yes "$package_dir"/yonder_*.deb
  for how in tool pkg-config cmake; do
    use_package "the Debian package: $how" "$how"
  done
  apt_get purge --yes yonder
}

# The wheel's libfabric is a third release, beside the system's and conda-forge's.
test_own_libfabric() {
  local -x YONDER_LIBFABRIC=$own_libfabric
  local tier=quick cases
  choose_cases
  "$tools_dir/provider-suite" " (bundled libfabric)" tcp sockets shm -- "${cases[@]}"
  run_on_verbs " (bundled libfabric)" verbs -- "${cases[@]}"
}

test_wheels() {
  local obstacle version wheel
  obstacle=$(wheel_obstacle)
  if [[ -n $obstacle ]]; then
    record_outcome skipped package "the wheels" "$obstacle"
    return
  fi
  make_wheels "$package_dir/source" "$package_dir"
  install_packages bubblewrap
  for version in "${wheel_pythons[@]}"; do
    wheel=$(echo "$package_dir"/*-cp"${version/./}"-*.whl)
    use_package "the wheel for Python $version in a bare root" bare "$wheel" \
      "$(wheel_python "$version")" "$(wheel_toolchain)/x86_64-conda-linux-gnu/sysroot"
  done
  install_array_libraries
  version=$(/usr/bin/python3 -c 'import sys; print("%d%d" % sys.version_info[:2])')
  use_package "the wheel beside PyTorch and the system's libfabric" guest \
    "$package_dir"/*-cp"$version"-*.whl
  test_own_libfabric
}

test_packages() {
  copy_sources
  test_debian_package
  install_packages python3-pip python3-venv
  use_package "pip names what is missing" lacking "$package_dir/source"
  ! is_quick || return 0
  test_wheels
  use_package "pip from git" pip "git+file://$package_dir/source"
  use_package "a Meson subproject" subproject "$package_dir/source"
}
