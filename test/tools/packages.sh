# shellcheck shell=bash
# Gets packages from the distribution and from conda-forge.
#
# A requirement is a package's name, or "first|second" where releases name it differently.

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

is_installed() {
  local name
  for name in ${1//|/ }; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$name" 2>/dev/null) == installed* ]] &&
      return
  done
  return 1
}

# Prints the first name in a requirement that apt can install.
installable_name() {
  local name
  for name in ${1//|/ }; do
    if [[ $(LC_ALL=C apt-cache policy "$name" 2>/dev/null) =~ Candidate:\ [0-9] ]]; then
      echo "$name"
      return
    fi
  done
  return 1
}

apt_get() {
  local sudo=()
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq -o DPkg::Lock::Timeout=300 "$@" >/dev/null
}

# One unreachable source fails the update, yet the others may hold all that is needed.
update_package_lists() { apt_get update || say "Could not update apt's package lists"; }

may_install() { [[ ${YONDER_INSTALL:-on} != off ]] && have apt-get; }

package_names() {
  local requirement
  for requirement; do
    installable_name "$requirement" || echo "${requirement%%|*}"
  done
}

# die_for_packages REASON REQUIREMENT...
die_for_packages() {
  die "packages are missing, and $1. As root, run:
  apt-get update && apt-get install $(package_names "${@:2}" | paste -sd ' ')
If they are here by other means, set YONDER_INSTALL=off."
}

install_packages() {
  local requirement missing=() names=()
  for requirement; do
    is_installed "$requirement" || missing+=("$requirement")
  done
  ((${#missing[@]})) || return 0
  if ! may_install; then
    say "Installing nothing; assuming that this machine has the equivalents of: ${missing[*]}"
    return
  fi

  if ((EUID != 0)) && ! have sudo; then
    die_for_packages "this user is not root and there is no sudo" "${missing[@]}"
  fi
  update_package_lists
  mapfile -t names < <(package_names "${missing[@]}")
  say "Installing the missing packages: ${names[*]}"
  apt_get install --yes --no-install-recommends "${names[@]}" ||
    die_for_packages "the installation failed" "${names[@]}"
}

# install_optional_package NAME PURPOSE
install_optional_package() {
  is_installed "$1" && return
  if ! may_install || ! installable_name "$1" >/dev/null; then
    say "Skipping $1 ($2): it cannot be installed from apt here"
  elif ! (install_packages "$1"); then
    say "Going on without $1 ($2)"
  fi
}

# unpack_packages DIRECTORY NAME...: extracts packages without installing them.
unpack_packages() {
  local directory=$1 archive
  shift
  mkdir -p "$directory"
  # The sandbox user may not write here, and apt would warn about it.
  (cd "$directory" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$@" >&2) || return
  for archive in "$directory"/*.deb; do
    dpkg-deb --extract "$archive" "$directory" || return
    rm "$archive"
  done
}

# conda_environment NAME SPECIFICATION...: prints the prefix of a cached conda-forge environment.
conda_environment() {
  local prefix=$cache_dir/conda/$1
  # An environment has its own path written into it, so a moved one is made again.
  if [[ $(cat "$prefix/.complete" 2>/dev/null) != "$prefix ${*:2}" ]]; then
    say "Getting ${*:2} from conda-forge"
    rm -rf "$prefix"
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
      "${@:2}" >&2 || return
    echo "$prefix ${*:2}" >"$prefix/.complete"
  fi
  echo "$prefix"
}
