# shellcheck shell=bash
# Generates the reference of the C++, C and Python interfaces from their comments.

source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

# Writes $build_dir/docs/index.html and the pages behind it. The main build must exist. Any warning
# fails it, such as one about a public class or function that has no comment.
build_reference() {
  local settings=$source_dir/docs/reference output=$build_dir/docs status=0
  install_packages doxygen python3-sphinx
  rm -rf "$output"
  (cd "$settings" && doxygen) || status=$?
  PYTHONPATH=$build_dir/python /usr/bin/python3 -B -m sphinx -q -W --keep-going \
    "$settings" "$output/python" || status=$?
  rm -rf "$output/python/.doctrees"
  ((status == 0)) || die "the reference has the warnings above"
  say "The reference begins at $output/index.html"
}
