# Users install it, so it is built without the tests too.
subdir('strict')

if not catch2_dep.found()
  subdir_done()
endif

subdir('memory')
subdir('cli')
subdir('wire')

test_include = include_directories('.')
subdir('support')

# The name and the place are known to test/tools.
yonder_tests = executable(
  'yonder_tests',
  harness_sources,
  files(
    'suite/batches.cpp',
    'suite/chaos.cpp',
    'suite/concurrency.cpp',
    'suite/connections.cpp',
    'suite/faults.cpp',
    'suite/guest.cpp',
    'suite/handles.cpp',
    'suite/partition.cpp',
    'suite/paths.cpp',
    'suite/providers.cpp',
    'suite/regions.cpp',
    'suite/scale.cpp',
    'suite/transfers.cpp',
  ),
  cpp_args: get_option('b_sanitize') == 'none' ? [] : ['-DYONDER_TEST_SANITIZED'],
  include_directories: test_include,
  link_with: harness_lib,
  dependencies: [yonder_dep, catch2_dep, threads_dep, dl_dep],
  override_options: ['optimization=0'],
)
subdir('suite')
