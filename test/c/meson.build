if add_languages('c', native: false, required: get_option('tests'))
  test(
    'C interface',
    executable(
      'interface_test',
      'interface_test.c',
      dependencies: yonder_dep,
      override_options: ['c_std=c99'],
    ),
    env: {'FI_PROVIDER': '', 'YONDER_LOCAL': 'on'},
    suite: 'c',
  )
endif

# Only the C interface, with the debugging information that abidiff reads.
shared_library(
  'c-interface',
  c_sources,
  cpp_args: '-g',
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
  dependencies: [yonder_dep, base_dep],
  override_options: ['optimization=0'],
  build_by_default: false,
)
