# A libfabric provider that demands what real NICs demand: see docs/strict-provider.md.
strict_provider_dir = meson.current_build_dir()

strict_provider = shared_module(
  'strict-fi',
  files(
    'provider/address_vector.cpp',
    'provider/calls.cpp',
    'provider/causes.cpp',
    'provider/completion_queue.cpp',
    'provider/connected_endpoint.cpp',
    'provider/connection.cpp',
    'provider/contexts.cpp',
    'provider/datagram_endpoint.cpp',
    'provider/domain.cpp',
    'provider/endpoint.cpp',
    'provider/event_queue.cpp',
    'provider/fabric.cpp',
    'provider/failure.cpp',
    'provider/inbox.cpp',
    'provider/info.cpp',
    'provider/keys.cpp',
    'provider/late_writes.cpp',
    'provider/link.cpp',
    'provider/memory.cpp',
    'provider/network.cpp',
    'provider/nic.cpp',
    'provider/nic_attributes.cpp',
    'provider/passive_endpoint.cpp',
    'provider/provider.cpp',
    'provider/region.cpp',
    'provider/region_table.cpp',
    'provider/settings.cpp',
    'provider/tcp.cpp',
    'provider/waiting.cpp',
  ),
  dependencies: [libfabric_dep, threads_dep],
  gnu_symbol_visibility: 'inlineshidden',
  # libfabric unloads providers at exit, before a sanitizer can name their functions.
  link_args: '-Wl,-z,nodelete',
  install: true,
  # Not libfabric's own provider folder, where every program on the machine would load it.
  install_dir: get_option('libdir') / 'yonder' / 'providers',
)

if catch2_dep.found()
  strict_test_sources = files(
    'tests/faults_test.cpp',
    'tests/limits_test.cpp',
    'tests/links_test.cpp',
    'tests/mr_mode_test.cpp',
    'tests/nics_test.cpp',
    'tests/node.cpp',
    'tests/process.cpp',
    'tests/registration_test.cpp',
    'tests/rig.cpp',
    'tests/scale_test.cpp',
    'tests/settings_test.cpp',
    'tests/transport_test.cpp',
  )

  test(
    'strict-provider',
    executable(
      'strict-test',
      strict_test_sources,
      dependencies: [libfabric_dep, threads_dep, dl_dep, catch2_dep, catch2_main],
      override_options: ['optimization=0'],
    ),
    depends: strict_provider,
    # Keeps a library that Debian's libfabric links from replacing the signal handlers.
    env: {'IPATH_NO_BACKTRACE': '1'},
    suite: 'strict',
    timeout: 300,
  )
endif
