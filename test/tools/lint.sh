# shellcheck shell=bash
# Formats and checks the sources.

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# Pinned, because each release formats and judges a little differently.
readonly ruff_specification='ruff=0.16'
# Unlike Debian 12's clang-tidy, this one spends no time on matching inside system headers.
# The second package holds the compiler's own headers, such as stddef.h.
readonly tidy_specifications=('clang-tools=22.1' 'clang-22=22.1')

project_files() {
  git -C "$source_dir" ls-files --cached --others --exclude-standard -z ||
    die "without a git checkout, name the files"
}

# Sorts the named files, or all of the project's, into cpp_files, shell_files, python_files and
# typed_python_files, and moves to the top of the checkout, which their paths start from.
select_files() {
  local file files=()
  for file; do
    [[ -f $file ]] || die "$file is not a file"
    files+=("$(realpath --relative-to "$source_dir" "$file")")
  done
  if (($# == 0)); then
    install_packages git
    mapfile -d '' files < <(project_files)
  fi
  cd "$source_dir" || exit

  cpp_files=() shell_files=() python_files=() typed_python_files=()
  for file in "${files[@]}"; do
    [[ -f $file ]] || continue
    case $file:$(head -n 1 "$file" | tr -d '\0') in
      *.cpp:* | *.hpp:* | *.c:* | *.h:* | *.cu:*) cpp_files+=("$file") ;;
      *.sh:* | *:'#!'*sh) shell_files+=("$file") ;;
      *.py:* | *.pyi:* | *:'#!'*python3)
        python_files+=("$file")
        is_python_test "$file" || typed_python_files+=("$file")
        ;;
    esac
  done
}

is_python_test() {
  case $1 in
    *_test.py | */test_*.py) return 0 ;;
    test/tools/*) return 1 ;;
    test/* | */tests/*) return 0 ;;
    *) return 1 ;;
  esac
}

# find_linter PROGRAM SPECIFICATION...: prints its path, or nothing if there is no way to get it.
find_linter() {
  local prefix
  if have micromamba; then
    prefix=$(conda_environment "$@") || die "could not get ${*:2} from conda-forge"
    echo "$prefix/bin/$1"
  else
    command -v "$1" || true
  fi
}

find_ruff() { find_linter ruff "$ruff_specification"; }

format_files() {
  select_files "$@"
  if ((${#cpp_files[@]})); then
    install_packages clang-format
    clang-format -i "${cpp_files[@]}"
  fi
  if ((${#python_files[@]})); then
    local ruff
    ruff=$(find_ruff)
    [[ -n $ruff ]] || die "formatting Python needs ruff or micromamba"
    "$ruff" check --quiet --select I --fix "${python_files[@]}"
    "$ruff" format --quiet "${python_files[@]}"
  fi
}

check() { record program lint "$1" 2400 "${@:2}"; }

lint_cpp() {
  local tidy options=(--jobs "$(job_count)")
  ! is_quick || options+=(--unity)
  install_packages clang-format
  check clang-format clang-format --dry-run --Werror "${cpp_files[@]}"
  check layers python3 "$tools_dir/layers.py" "$source_dir/lib"
  have micromamba || install_packages clang-tidy
  tidy=$(find_linter clang-tidy "${tidy_specifications[@]}")
  # The main build is a unity build, so it has no compile command for a single file.
  build_in "$build_dir/lint" -- build.ninja >/dev/null
  check clang-tidy python3 "$tools_dir/tidy.py" --clang-tidy "$tidy" "${options[@]}" \
    "$build_dir/lint" "${cpp_files[@]}"
}

lint_shell() {
  install_packages shellcheck
  check shellcheck shellcheck "${shell_files[@]}"
}

lint_python() {
  local ruff
  ruff=$(find_ruff)
  if [[ -n $ruff ]]; then
    check "ruff check" "$ruff" check --quiet --no-cache "${python_files[@]}"
    check "ruff format" "$ruff" format --quiet --no-cache --diff "${python_files[@]}"
  else
    record_outcome skipped lint ruff "neither ruff nor micromamba is installed"
  fi
  if ((${#typed_python_files[@]})); then
    install_packages mypy
    check mypy mypy --cache-dir "$cache_dir/mypy" "${typed_python_files[@]}"
  fi
}

lint_files() {
  install_packages python3
  select_files "$@"
  begin_results lint
  ((${#shell_files[@]} == 0)) || lint_shell
  ((${#python_files[@]} == 0)) || lint_python
  ((${#cpp_files[@]} == 0)) || lint_cpp
}
