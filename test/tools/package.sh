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

make_packages() {
  install_test_packages
  install_packages debhelper dpkg-dev build-essential python3-mesonpy python3-pip python3-venv
  copy_sources
  # With the distribution's build tools, in place of downloaded ones.
  /usr/bin/python3 -m pip wheel --no-build-isolation --no-index --no-cache-dir \
    --wheel-dir "$package_dir" "$package_dir/source"
  (cd "$package_dir/source" && dpkg-buildpackage --build=binary --no-sign --jobs="$(job_count)")
  say "Built $(echo "$package_dir"/*.deb "$package_dir"/*.whl)"
}

test_packages() {
  local consumers=$source_dir/test/package/consumers how
  install_packages cmake
  make_packages
  if is_installed yonder; then
    record_outcome skipped package "the Debian package" "another one is installed already"
  else
    apt_get install --yes "$package_dir"/yonder_*.deb
    for how in tool pkg-config cmake; do
      record program package "the Debian package: $how" 300 "$consumers" "$how"
    done
    apt_get purge --yes yonder
  fi
  record program package "a Meson subproject" 900 "$consumers" subproject "$package_dir/source"
  record program package "the wheel" 300 "$consumers" pip "$package_dir"/*.whl
  record program package "pip from git" 900 "$consumers" pip "git+file://$package_dir/source"
}
