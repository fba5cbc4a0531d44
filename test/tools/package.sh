# shellcheck shell=bash
# Builds the Debian package and the wheel, and uses them from outside the checkout.

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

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

make_wheel() {
  install_packages python3-mesonpy python3-numpy python3-pip python3-venv
  say "Building the wheel"
  # With the distribution's build tools, in place of downloaded ones.
  quietly /usr/bin/python3 -m pip wheel --no-build-isolation --no-index --no-cache-dir \
    --wheel-dir "$package_dir" "$package_dir/source"
}

make_packages() {
  install_test_packages
  copy_sources
  make_wheel
  make_debian_package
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

test_packages() {
  copy_sources
  test_debian_package
  ! is_quick || return 0
  make_wheel
  use_package "the wheel" pip "$package_dir"/*.whl
  use_package "pip from git" pip "git+file://$package_dir/source"
  use_package "a Meson subproject" subproject "$package_dir/source"
}
