# Users install it, so it is built without the tests too.
subdir('strict')

if not catch2_dep.found()
  subdir_done()
endif

# Catch2's runner comes from where the strict provider's tests get it.
catch2_main_sources = []
if catch2_dep.version().version_compare('<3') and not strict_catch2_main.found()
  catch2_main_sources = files('strict/tests/main.cpp')
endif

subdir('memory')
subdir('c')
subdir('python')
subdir('cli')
subdir('doctor')
subdir('wire')

test_include = include_directories('.')
subdir('support')

# The name and the place are known to test/tools.
yonder_tests = executable(
  'yonder_tests',
  harness_sources,
  files(
    'suite/atomics.cpp',
    'suite/batches.cpp',
    'suite/buffers.cpp',
    'suite/chaos.cpp',
    'suite/concurrency.cpp',
    'suite/connections.cpp',
    'suite/faults.cpp',
    'suite/guest.cpp',
    'suite/handles.cpp',
    'suite/manual.cpp',
    'suite/mappings.cpp',
    'suite/notifications.cpp',
    'suite/partition.cpp',
    'suite/paths.cpp',
    'suite/providers.cpp',
    'suite/regions.cpp',
    'suite/scale.cpp',
    'suite/streams.cpp',
    'suite/transfers.cpp',
  ),
  cpp_args: get_option('b_sanitize') == 'none' ? [] : ['-DYONDER_TEST_SANITIZED'],
  include_directories: test_include,
  link_with: harness_lib,
  dependencies: [yonder_dep, catch2_dep, threads_dep, dl_dep],
  override_options: ['optimization=0'],
)
subdir('suite')
