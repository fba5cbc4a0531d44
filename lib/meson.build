public_include = include_directories('../include')
private_include = include_directories('.', '../include')

base_lib = static_library(
  'yonder-base',
  files(
    'base/cpu_quota.cpp',
    'base/error.cpp',
    'base/executor.cpp',
    'base/fork.cpp',
    'base/grid.cpp',
    'base/latch.cpp',
    'base/loader.cpp',
    'base/log.cpp',
    'base/process.cpp',
    'base/random.cpp',
    'base/reactor.cpp',
    'base/signals.cpp',
    'base/socket.cpp',
    'base/text.cpp',
    'base/thread.cpp',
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
    'fabric/endpoint.cpp',
    'fabric/endpoint_core.cpp',
    'fabric/hang_up.cpp',
    'fabric/interprocess_mutex.cpp',
    'fabric/library.cpp',
    'fabric/mr_cache.cpp',
    'fabric/parameters.cpp',
    'fabric/providers.cpp',
    'fabric/quirks.cpp',
    'fabric/rail.cpp',
    'fabric/rail_state.cpp',
    'fabric/redirect.cpp',
    'fabric/registrar.cpp',
    'fabric/rma_queue.cpp',
    'fabric/search.cpp',
    'fabric/selection.cpp',
    'fabric/shm_hooks.cpp',
    'fabric/socket_hooks.cpp',
    'fabric/strangers.cpp',
    'fabric/survey.cpp',
    'fabric/topology.cpp',
  ),
  dependencies: [base_dep, libfabric_headers_dep],
  gnu_symbol_visibility: 'inlineshidden',
)
fabric_dep = declare_dependency(link_with: fabric_lib, dependencies: [base_dep, rt_dep, libfabric_headers_dep])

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

c_sources = files(
  'c/arrays.cpp',
  'c/calls.cpp',
  'c/context.cpp',
  'c/futures.cpp',
  'c/regions.cpp',
  'c/transfers.cpp',
)

yonder_lib = build_target(
  'yonder',
  c_sources,
  files(
    'api/atomics.cpp',
    'api/batch.cpp',
    'api/buffer.cpp',
    'api/context.cpp',
    'api/descriptor.cpp',
    'api/layout.cpp',
    'api/mapping.cpp',
    'api/path.cpp',
    'api/peer.cpp',
    'api/region.cpp',
    'api/table.cpp',
    'api/transfer.cpp',
    'control/acceptor.cpp',
    'control/catalog.cpp',
    'control/controller.cpp',
    'control/dialer.cpp',
    'control/exposed_region.cpp',
    'control/fence.cpp',
    'control/grants.cpp',
    'control/handshake.cpp',
    'control/heartbeat.cpp',
    'control/imports.cpp',
    'control/lane_map.cpp',
    'control/local_peer.cpp',
    'control/negotiation.cpp',
    'control/node.cpp',
    'control/proof.cpp',
    'control/racing_connect.cpp',
    'control/remote.cpp',
    'control/roster.cpp',
    'control/session.cpp',
    'control/settings.cpp',
    'engine/atomic_counters.cpp',
    'engine/batch_state.cpp',
    'engine/callbacks.cpp',
    'engine/calls.cpp',
    'engine/dispatcher.cpp',
    'engine/inbox.cpp',
    'engine/initiator.cpp',
    'engine/job.cpp',
    'engine/lane.cpp',
    'engine/lane_messages.cpp',
    'engine/lane_recovery.cpp',
    'engine/metrics.cpp',
    'engine/notifier.cpp',
    'engine/operation.cpp',
    'engine/requests.cpp',
    'engine/resources.cpp',
    'engine/responder.cpp',
    'engine/scheduler.cpp',
    'engine/session_lead.cpp',
    'engine/start.cpp',
    'engine/table_state.cpp',
    'engine/worker.cpp',
    'path/allocation_cache.cpp',
    'path/copier.cpp',
    'path/copy_list.cpp',
    'path/direct.cpp',
    'path/host_copy.cpp',
    'path/inline.cpp',
    'path/local.cpp',
    'path/mapping_cache.cpp',
    'path/piece_list.cpp',
    'path/pushed.cpp',
    'path/registered_block.cpp',
    'path/slot.cpp',
    'path/staged.cpp',
    'path/staging_pool.cpp',
    'path/step.cpp',
    'path/step_report.cpp',
    'path/table.cpp',
    'path/work.cpp',
    'plan/array.cpp',
    'plan/entries.cpp',
    'plan/layout.cpp',
    'plan/plan.cpp',
    'plan/slice.cpp',
    'wire/channel.cpp',
    'wire/codec.cpp',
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
