public_include = include_directories('../include')
private_include = include_directories('.', '../include')

base_lib = static_library(
  'yonder-base',
  files(
    'base/error.cpp',
    'base/latch.cpp',
    'base/log.cpp',
    'base/process.cpp',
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

subdir('memory')

fabric_lib = static_library(
  'yonder-fabric',
  files(
    'fabric/close_on_exec.cpp',
    'fabric/domain.cpp',
    'fabric/endpoint.cpp',
    'fabric/hang_up.cpp',
    'fabric/library.cpp',
    'fabric/providers.cpp',
    'fabric/registrar.cpp',
    'fabric/mr_cache.cpp',
    'fabric/survey.cpp',
    'fabric/interprocess_mutex.cpp',
  ),
  dependencies: [base_dep, libfabric_headers_dep],
  gnu_symbol_visibility: 'inlineshidden',
)
fabric_dep = declare_dependency(link_with: fabric_lib, dependencies: [base_dep, libfabric_headers_dep])

# Where libfabric lies outside the loader's path, the run path leads dlopen to it.
libfabric_folder = libfabric_dep.get_variable(pkgconfig: 'libdir', default_value: '')
run_path = libfabric_folder.startswith('/usr/lib') ? '' : libfabric_folder

# Some of its threads and fork handlers last as long as the process.
never_unloaded = '-Wl,-z,nodelete'
as_shared_library = {
  'link_args': [never_unloaded, '-Wl,--version-script=' + meson.current_source_dir() / 'yonder.map'],
  'link_depends': 'yonder.map',
  'version': meson.project_version(),
  'soversion': 0,
  'build_rpath': run_path,
  'install_rpath': run_path,
  'install': true,
}

c_sources = files('c/calls.cpp', 'c/context.cpp', 'c/regions.cpp', 'c/transfers.cpp')

yonder_lib = build_target(
  'yonder',
  c_sources,
  files(
    'api/atomics.cpp',
    'api/batch.cpp',
    'api/buffer.cpp',
    'api/context.cpp',
    'api/descriptor.cpp',
    'api/mapping.cpp',
    'api/path.cpp',
    'api/peer.cpp',
    'api/region.cpp',
    'api/transfer.cpp',
    'peer/acceptor.cpp',
    'peer/atomic.cpp',
    'peer/catalog.cpp',
    'peer/channel.cpp',
    'peer/dialer.cpp',
    'peer/import_table.cpp',
    'peer/export_table.cpp',
    'peer/handshake.cpp',
    'peer/link.cpp',
    'peer/local_peer.cpp',
    'peer/node.cpp',
    'peer/proof.cpp',
    'peer/remote.cpp',
    'peer/session.cpp',
    'peer/settings.cpp',
    'peer/wire.cpp',
    'peer/worker.cpp',
    'transfer/registered_block.cpp',
    'transfer/callbacks.cpp',
    'transfer/copier.cpp',
    'transfer/notifier.cpp',
    'transfer/engine.cpp',
    'transfer/host_copy.cpp',
    'transfer/inbox.cpp',
    'transfer/initiator.cpp',
    'transfer/job.cpp',
    'transfer/mapping_cache.cpp',
    'transfer/piece_list.cpp',
    'transfer/plan.cpp',
    'transfer/responder.cpp',
    'transfer/scheduler.cpp',
    'transfer/slice.cpp',
    'transfer/slots.cpp',
    'transfer/start.cpp',
    'transfer/step.cpp',
    'transfer/step_local.cpp',
    'transfer/step_wire.cpp',
  ),
  target_type: wheel ? 'static_library' : 'shared_library',
  cpp_args: '-DYONDER_VERSION="@0@"'.format(meson.project_version()),
  link_whole: memory_lib,
  dependencies: [drivers_dep, fabric_dep],
  gnu_symbol_visibility: 'inlineshidden',
  kwargs: wheel ? {} : as_shared_library,
)
yonder_dep = declare_dependency(
  link_with: yonder_lib,
  link_args: wheel ? [never_unloaded, '-Wl,--exclude-libs,ALL'] : [],
  include_directories: public_include,
)
meson.override_dependency('yonder', yonder_dep)

if not wheel
  import('pkgconfig').generate(
    name: 'yonder',
    description: 'One-sided access to another process\'s GPU or host memory',
    libraries: ['-L${libdir}', '-lyonder'],
    install_dir: get_option('libdir') / 'pkgconfig',
  )
  foreach name : ['yonder-config.cmake', 'yonder-config-version.cmake']
    configure_file(
      input: name + '.in',
      output: name,
      configuration: {
        'VERSION': meson.project_version(),
        'LIBDIR': get_option('prefix') / get_option('libdir'),
        'INCLUDEDIR': get_option('prefix') / get_option('includedir'),
      },
      install_dir: get_option('libdir') / 'cmake' / 'yonder',
    )
  endforeach
endif
