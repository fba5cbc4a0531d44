# shellcheck shell=bash
# Runs vLLM, Ray, SGLang and LMCache on yonder.nixl, and FSDP2 and vLLM on yonder.weights,
# in an environment of their own.

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

readonly frameworks_dir=$source_dir/test/frameworks
readonly frameworks_model=distilbert/distilgpt2

# Prints the prefix of the environment, which has the model in its folder `model`.
frameworks_environment() {
  local prefix requirements=$frameworks_dir/requirements.txt
  prefix=$(conda_environment frameworks python=3.11 'pytorch=2.13.0=cpu*' 'torchvision=0.28.0=cpu*' uv) ||
    return
  if ! cmp --silent "$requirements" "$prefix/.requirements"; then
    say "Getting the frameworks and $frameworks_model"
    "$prefix/bin/uv" pip install --quiet --python "$prefix/bin/python" --no-deps \
      --requirement "$requirements" >&2 || return
    quietly "$prefix/bin/hf" download "$frameworks_model" --local-dir "$prefix/model" \
      config.json model.safetensors tokenizer.json tokenizer_config.json || return
    cp "$requirements" "$prefix/.requirements"
  fi
  echo "$prefix"
}

# Prints why they cannot run here, if they cannot.
frameworks_obstacle() {
  if ! have micromamba; then
    echo "micromamba is not installed"
  elif ! grep -qw avx2 /proc/cpuinfo; then
    echo "vLLM's build for the CPU needs AVX2"
  elif ! compgen -G "$build_dir/python/yonder/_core.cpython-311-*" >/dev/null; then
    echo "the frameworks' environment has Python 3.11, and the package was not built for that"
  elif ! unshare --map-root-user --net true 2>/dev/null; then
    echo "without a network namespace, the frameworks would listen on every interface"
  fi
}

# record_with_frameworks LABEL NAME SECONDS SCRIPT [ARGUMENT...]
record_with_frameworks() {
  local prefix obstacle
  obstacle=$(frameworks_obstacle)
  if [[ -n $obstacle ]]; then
    record_outcome skipped "$1" "$2" "$obstacle"
    return
  fi
  prefix=$(frameworks_environment) || die "could not get the frameworks"
  # Without bytecode, each import of vLLM takes minutes.
  record program "$1" "$2" "$3" env -u PYTHONDONTWRITEBYTECODE -u FI_PROVIDER \
    PYTHONPATH="$build_dir/python:$source_dir/apps/bench" YONDER_VLLM_MODEL="$prefix/model" \
    "$tools_dir/on-loopback" "$prefix/bin/python" "${@:4}"
}

# test_frameworks [quick | NAME...]: each NAME is that of a file test_NAME.py.
test_frameworks() {
  local name names=("$@")
  if [[ ${1:-} == quick ]]; then
    record_with_frameworks frameworks "vLLM, prefill to decode" 600 \
      "$frameworks_dir/test_vllm.py" --verbose OneCaseTest
    return
  fi
  (($#)) || names=(sequences programs vllm tensors weights)
  for name in "${names[@]}"; do
    [[ -f $frameworks_dir/test_$name.py ]] || die "there is no test/frameworks/test_$name.py"
    record_with_frameworks frameworks "$name" 2400 "$frameworks_dir/test_$name.py" --verbose
  done
}
