# shellcheck shell=bash
# Makes the guest's kernel and initramfs from the distribution's packages.

source "$(dirname "${BASH_SOURCE[0]}")/../tools/common.sh"

readonly guest_modules=(
  virtio_pci virtio_console 9pnet_virtio 9p overlay dummy rdma_rxe rdma_ucm
)

dependencies_matching() {
  LC_ALL=C apt-cache depends "$1" 2>/dev/null | awk -v pattern="$2" \
    '$1 ~ /Depends:$/ && $2 ~ pattern { print $2 }'
}

# Debian has one package; Ubuntu splits the image from two packages of modules.
kernel_packages() {
  local pattern='^linux-(image|modules|modules-extra)-[0-9]' metapackage package
  metapackage=$(installable_name 'linux-image-amd64|linux-image-generic') || return
  for package in $(dependencies_matching "$metapackage" "$pattern"); do
    echo "$package"
    dependencies_matching "$package" "$pattern"
  done | sort -u
}

unpack_kernel_packages() {
  local packages
  mapfile -t packages < <(kernel_packages)
  ((${#packages[@]})) || return
  say "Unpacking ${packages[*]} and busybox-static for the VM"
  # busybox-static is not installed either: that would replace the host's busybox.
  unpack_packages "$1" "${packages[@]}" busybox-static
}

# module_files ROOT RELEASE: prints the files to load, each after its dependencies.
module_files() {
  local modprobe=(modprobe --config /dev/null --dirname "$1" --set-version "$2" --show-depends)
  {
    # Older Soft-RoCE asks for this at run time; newer kernels have no such module.
    "${modprobe[@]}" --quiet crc32_generic || true
    "${modprobe[@]}" --all "${guest_modules[@]}"
  } | sed -n 's/^insmod \(.*[^ ]\) *$/\1/p' | awk '!seen[$0]++'
}

# copy_modules ROOT DESTINATION: numbered, so that the guest loads them in the order of their names.
copy_modules() {
  local root=$1 destination=$2 release files file name number=100
  [[ -d $root/lib/modules ]] || { mkdir -p "$root/lib" && ln -s ../usr/lib/modules "$root/lib"; }
  release=$(ls "$root/lib/modules/")
  depmod --basedir "$root" "$release"
  files=$(module_files "$root" "$release")
  mkdir -p "$destination"
  while read -r file; do
    name=$(basename "$file")
    case $file in
      *.xz) xz --decompress --stdout "$file" ;;
      *.zst) zstd --decompress --stdout "$file" ;;
      *) cat "$file" ;;
    esac >"$destination/$((number++))-${name%%.*}.ko"
  done <<<"$files"
}

# prepare_image DIRECTORY: leaves vmlinuz and the initramfs's tree there, unless they are cached.
prepare_image() {
  local image=$1 unpacked=$1/unpacked
  [[ $image/vmlinuz -nt ${BASH_SOURCE[0]} ]] && return
  rm -rf "$image"
  unpack_kernel_packages "$unpacked" || {
    update_package_lists
    unpack_kernel_packages "$unpacked"
  } || die "could not download the distribution's kernel package"

  PATH=$PATH:/usr/sbin:/sbin copy_modules "$unpacked" "$image/initramfs/modules"
  install -D "$(find "$unpacked" -type f -path '*/bin/busybox')" "$image/initramfs/bin/busybox"
  install -m 644 "$unpacked"/boot/vmlinuz-* "$image/vmlinuz"
  rm -rf "$unpacked"
}

# write_initramfs IMAGE FILE
write_initramfs() {
  {
    (cd "$1/initramfs" && find . | cpio --quiet --create --format newc)
    (cd "$source_dir/test/vm" && echo init | cpio --quiet --create --format newc)
  } >"$2"
}
