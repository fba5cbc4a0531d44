#!/bin/sh
# toolkit-roots.sh cuda|hip: prints the folders that may hold the toolkit, the likeliest first.
# Meson cannot read the environment itself.

root_of() {
  program=$(command -v "$1") && dirname "$(dirname "$(readlink -f "$program")")"
}

case $1 in
  cuda) printf '%s\n' "${CUDA_PATH:-}" "${CUDA_HOME:-}" "$(root_of nvcc)" /usr/local/cuda ;;
  hip) printf '%s\n' "${HIP_PATH:-}" "${ROCM_PATH:-}" "$(root_of hipcc)" /opt/rocm ;;
esac
