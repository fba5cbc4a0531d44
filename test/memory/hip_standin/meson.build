hip_standin_exports = meson.current_source_dir() / 'exports.map'
hip_standin_lib = shared_library(
  'amdhip64',
  files('devices.cpp', 'kernel.cpp', 'memory.cpp', 'streams.cpp'),
  soversion: hip_major_version,
  # The kernel reads bytes as vectors.
  cpp_args: '-fno-strict-aliasing',
  link_args: '-Wl,--version-script=' + hip_standin_exports,
  link_depends: hip_standin_exports,
  dependencies: [memory_dep, hip_headers_dep],
)
hip_standin_dir = meson.current_build_dir()
