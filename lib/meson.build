public_include = include_directories('../include')
private_include = include_directories('.', '../include')

base_lib = static_library(
  'yonder-base',
  files(
    'base/error.cpp',
    'base/signals.cpp',
    'base/text.cpp',
  ),
  include_directories: private_include,
  dependencies: [threads_dep, dl_dep],
  gnu_symbol_visibility: 'inlineshidden',
)
base_dep = declare_dependency(
  link_with: base_lib,
  include_directories: private_include,
  dependencies: [threads_dep, dl_dep],
)

if fs.exists('memory/meson.build')
  subdir('memory')
endif

yonder_dep = declare_dependency(include_directories: public_include, link_with: base_lib)
