public_include = include_directories('../include')
private_include = include_directories('.', '../include')

base_lib = static_library(
  'yonder-base',
  files(
    'base/error.cpp',
    'base/event.cpp',
    'base/log.cpp',
    'base/random.cpp',
    'base/signals.cpp',
    'base/socket.cpp',
    'base/text.cpp',
  ),
  include_directories: private_include,
  dependencies: [threads_dep, dl_dep, sodium_dep],
  gnu_symbol_visibility: 'inlineshidden',
)
base_dep = declare_dependency(
  link_with: base_lib,
  include_directories: private_include,
  dependencies: [threads_dep, dl_dep, sodium_dep],
)

if fs.exists('memory/meson.build')
  subdir('memory')
endif

fabric_lib = static_library(
  'yonder-fabric',
  files(
    'fabric/domain.cpp',
    'fabric/endpoint.cpp',
    'fabric/library.cpp',
    'fabric/providers.cpp',
    'fabric/registrar.cpp',
    'fabric/registrations.cpp',
  ),
  dependencies: [base_dep, libfabric_headers_dep],
  gnu_symbol_visibility: 'inlineshidden',
)
fabric_dep = declare_dependency(link_with: fabric_lib, dependencies: [base_dep, libfabric_headers_dep])

yonder_dep = declare_dependency(include_directories: public_include, link_with: base_lib)
