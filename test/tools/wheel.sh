# shellcheck shell=bash
# Builds the manylinux wheels and their libfabric, with conda-forge's compilers and glibc 2.28.

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

readonly wheel_pythons=(3.10 3.11 3.12 3.13 3.14)
readonly wheel_platform=manylinux_2_28_x86_64
# CUDA 12's compiler still makes code for the GPUs that CUDA 13 has dropped.
readonly toolchain_specifications=(
  gxx_linux-64=13 sysroot_linux-64=2.28 ccache patchelf
  cuda-version=12.9 cuda-nvcc-impl cuda-nvml-dev cuda-nvtx-dev rocr-runtime=6.3 rdma-core=53
  libsodium cli11 nlohmann_json
)
readonly cuda_headers=targets/x86_64-linux/include
# The wheels hold code from these, and so must hold their licences.
readonly carried_packages=(libsodium cli11 nlohmann_json cuda-nvtx-dev rdma-core)
readonly libfabric_version=2.1.0
readonly libfabric_archive=libfabric_$libfabric_version.orig.tar.xz
readonly libfabric_sha256=1a66369772d5bb151737214af1c478993e969cf298e8f9ed369e7a2ab8d8c6df
readonly own_libfabric_dir=$cache_dir/libfabric-yonder
readonly own_libfabric=$own_libfabric_dir/lib/libfabric-yonder.so.1

# Prints why no wheel can be built here, if none can.
wheel_obstacle() {
  if ! have micromamba; then
    echo "micromamba is not installed, and the compilers come from conda-forge"
  elif [[ $(uname -m) != x86_64 ]]; then
    echo "the compilers are set up for x86-64 only"
  fi
}

wheel_toolchain() { conda_environment wheel-toolchain "${toolchain_specifications[@]}"; }

# Sets `toolchain` to its prefix, and exports its compilers. Call it in a subshell.
enter_toolchain() {
  local obstacle
  obstacle=$(wheel_obstacle)
  [[ -z $obstacle ]] || die "$obstacle"
  toolchain=$(wheel_toolchain) || die "could not get the compilers from conda-forge"
  export CC=$toolchain/bin/x86_64-conda-linux-gnu-gcc CXX=$toolchain/bin/x86_64-conda-linux-gnu-g++
  export PATH=$PATH:$toolchain/bin
}

# All releases of a distribution share one folder on its mirror, so the source lies beside the
# binary package, whichever version that has.
get_libfabric_source() {
  local binary
  if [[ ! -f $cache_dir/$libfabric_archive ]]; then
    update_package_lists
    binary=$(cd "$cache_dir" && apt-get download --print-uris libfabric1 | cut -d "'" -f 2)
    curl --fail --silent --show-error --location --remove-on-error \
      --output "$cache_dir/$libfabric_archive" "${binary%/*}/$libfabric_archive" ||
      die "could not get $libfabric_archive; put Debian's source archive of that name in $cache_dir"
  fi
  sha256sum --check --quiet <<<"$libfabric_sha256  $cache_dir/$libfabric_archive" ||
    die "$cache_dir/$libfabric_archive is not the expected file; delete it, and try again"
}

# Builds it in own_libfabric_dir, unless that has been done with the same recipe.
make_own_libfabric() (
  local toolchain recipe
  enter_toolchain
  recipe=$(cat "$source_dir"/packaging/libfabric/* "$toolchain/.complete" | sha256sum)$libfabric_sha256
  [[ $(cat "$own_libfabric_dir/.recipe" 2>/dev/null) != "$recipe" ]] || return 0
  install_packages autoconf automake libtool make patch curl xz-utils
  get_libfabric_source
  say "Building libfabric"
  rm -rf "$own_libfabric_dir"
  CPPFLAGS="-isystem $toolchain/$cuda_headers -isystem $toolchain/include" quietly \
    "$source_dir/packaging/libfabric/build" "$cache_dir/$libfabric_archive" "$own_libfabric_dir"
  echo "$recipe" >"$own_libfabric_dir/.recipe"
)

# wheel_python VERSION: prints the prefix of an environment with that Python.
wheel_python() { conda_environment "python$1" "python=$1" pip; }

# describe_library NAME VERSION LINKER_FLAGS: writes a file for pkg-config.
describe_library() {
  printf 'Name: %s\nDescription: %s\nVersion: %s\nLibs: %s\nCflags: %s\n' "$1" "$1" "$2" "$3" \
    "-I$own_libfabric_dir/include -I$toolchain/include" >"$work/pkgconfig/$1.pc"
}

# Lets Meson see the toolchain's libraries, and none of this machine's.
describe_dependencies() {
  mkdir -p "$work"/{pkgconfig,cuda,rocm/include,graft}
  ln -s "$toolchain"/{bin,"$cuda_headers"} "$work/cuda"
  ln -s "$toolchain"/lib/libsodium.so.* "$work/graft"
  describe_library libfabric "$libfabric_version" ''
  describe_library libibverbs 1 "-L$own_libfabric_dir/lib -libverbs -ldl -pthread"
  cp "$toolchain"/{lib/pkgconfig/libsodium,share/pkgconfig/{CLI11,nlohmann_json}}.pc "$work/pkgconfig"
  # conda-forge has no headers for HIP.
  install_packages libamdhip64-dev 'pkgconf|pkg-config' jq
  ln -s /usr/include/hip "$work/rocm/include"
  export PKG_CONFIG_LIBDIR=$work/pkgconfig PKG_CONFIG_PATH='' CUDA_PATH=$work/cuda HIP_PATH=$work/rocm
}

# add_licences FOLDER
add_licences() {
  local name unpacked
  mkdir -p "$1"/{libfabric,gcc-runtime,pybind11}
  cp "$own_libfabric_dir/COPYING" "$source_dir/packaging/libfabric/libfabric.patch" "$1/libfabric"
  cp "$toolchain"/share/licenses/libstdc++/* /usr/share/common-licenses/GPL-3 "$1/gcc-runtime"
  cp "$PYTHONPATH"/pybind11-*/licenses/LICENSE "$1/pybind11"
  for name in "${carried_packages[@]}"; do
    unpacked=$(jq --raw-output .extracted_package_dir "$toolchain/conda-meta/$name"-[0-9]*.json)
    cp --recursive "$unpacked/info/licenses" "$1/$name"
  done
}

# make_wheel SOURCE FOLDER PYTHON_VERSION
make_wheel() {
  local prefix unpacked
  prefix=$(wheel_python "$3") || die "could not get Python $3 from conda-forge"
  say "Building the wheel for Python $3"
  rm -rf "$work"/{build,plain,unpacked}
  quietly "$prefix/bin/pip" install --target "$work/tools$3" meson-python ninja pybind11 auditwheel wheel
  local -x PYTHONPATH=$work/tools$3 PATH=$work/tools$3/bin:$PATH
  # The folder is the same for each Python, so that ccache has the library from the first build.
  quietly "$prefix/bin/pip" wheel --no-build-isolation --no-cache-dir --wheel-dir "$work/plain" "$1" \
    -Cbuild-dir="$work/build" -Csetup-args=-D{cuda,hip,tools}=enabled
  quietly wheel unpack --dest "$work/unpacked" "$work"/plain/*.whl
  unpacked=$(echo "$work"/unpacked/*)
  grep --quiet '\.target sm_' "$unpacked"/yonder/_core.*.so || die "nvcc did not build the copy kernel"
  cp "$own_libfabric" "$unpacked/yonder"
  strip "$unpacked"/yonder/{_core.*.so,yonder}
  # shellcheck disable=SC2016  # the loader expands it
  patchelf --set-rpath '$ORIGIN' "$unpacked"/yonder/{_core.*.so,yonder}
  add_licences "$(echo "$unpacked"/*.dist-info)/licenses"
  rm "$work"/plain/*.whl
  quietly wheel pack --dest-dir "$work/plain" "$unpacked"
  LD_LIBRARY_PATH=$work/graft quietly auditwheel repair --plat "$wheel_platform" --only-plat \
    --wheel-dir "$2" "$work"/plain/*.whl
}

# make_wheels SOURCE FOLDER [PYTHON_VERSION...]
make_wheels() (
  local toolchain version versions=("${@:3}") work=$2/wheel-work
  ((${#versions[@]})) || versions=("${wheel_pythons[@]}")
  make_own_libfabric
  enter_toolchain
  rm -rf "$work"
  describe_dependencies
  export NVCC_CCBIN=$CXX CXX="ccache $CXX" CCACHE_DIR=$cache_dir/ccache CCACHE_MAXSIZE=500M
  # The oldest hosts have too old a libstdc++. pybind11 must then share no state with PyTorch's.
  export LDFLAGS=-static-libstdc++ CXXFLAGS='-DPYBIND11_COMPILER_TYPE=\"yonder\"'
  for version in "${versions[@]}"; do
    make_wheel "$1" "$2" "$version"
  done
  rm -rf "$work"
)
