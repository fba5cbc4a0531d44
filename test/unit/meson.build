# These test the library's own classes, and make no context. The mock's library has their objects.
unit_tests = executable(
  'unit_tests',
  files(
    'exposition.cpp', 'forking.cpp', 'heartbeat.cpp', 'peeking.cpp', 'plans.cpp', 'scheduler.cpp',
    'staging_pool.cpp', 'stall_watch.cpp', 'topology.cpp',
  ),
  dependencies: [mock_dep, catch2_dep, catch2_main],
  build_rpath: run_path,
  override_options: ['optimization=0'],
)
test('unit', unit_tests, env: {'YONDER_TEST_LABEL': 'unit'}, suite: 'unit')
