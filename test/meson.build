# A file that defines Catch2's runner must be the first to include Catch2, so it cannot be part of
# a unity build. It is slow to compile, and slower still if it is optimised or instrumented.
runner_options = ['unity=off', 'optimization=0', 'b_sanitize=none']

# Catch2 3 brings its own main(). For Catch2 2, use the system's build of it where there is one.
catch2_main = []
if catch2_dep.found() and catch2_dep.version().version_compare('<3')
  own_catch2_main = static_library(
    'catch2-main',
    'catch2_main.cpp',
    dependencies: catch2_dep,
    override_options: runner_options,
    build_by_default: false,
  )
  catch2_main = meson.get_compiler('cpp').find_library('Catch2WithMain', required: false)
  if not catch2_main.found()
    catch2_main = declare_dependency(link_with: own_catch2_main)
  endif
endif

# Users install it, so it is built without the tests too.
subdir('strict')

if not catch2_dep.found()
  subdir_done()
endif

subdir('memory')
subdir('c')
subdir('python')
subdir('cli')
subdir('doctor')
subdir('wire')
subdir('unit')
subdir('compat')

test_include = include_directories('.')
subdir('support')

# The name and the place are known to test/tools.
yonder_tests = executable(
  'yonder_tests',
  harness_sources,
  files(
    'suite/arrays.cpp',
    'suite/atomics.cpp',
    'suite/batches.cpp',
    'suite/buffers.cpp',
    'suite/chaos.cpp',
    'suite/concurrency.cpp',
    'suite/connections.cpp',
    'suite/containers.cpp',
    'suite/deaths.cpp',
    'suite/delays.cpp',
    'suite/failover.cpp',
    'suite/faults.cpp',
    'suite/forks.cpp',
    'suite/futures.cpp',
    'suite/guest.cpp',
    'suite/handles.cpp',
    'suite/isolation.cpp',
    'suite/line_rate.cpp',
    'suite/local.cpp',
    'suite/manual.cpp',
    'suite/mappings.cpp',
    'suite/metrics.cpp',
    'suite/nics.cpp',
    'suite/notifications.cpp',
    'suite/options.cpp',
    'suite/partition.cpp',
    'suite/paths.cpp',
    'suite/providers.cpp',
    'suite/regions.cpp',
    'suite/registration.cpp',
    'suite/scale.cpp',
    'suite/shared_endpoints.cpp',
    'suite/streams.cpp',
    'suite/transfers.cpp',
    'suite/writers.cpp',
  ),
  cpp_args: get_option('b_sanitize') == 'none' ? [] : ['-DYONDER_TEST_SANITIZED'],
  include_directories: test_include,
  link_with: harness_lib,
  link_whole: suite_runner,
  dependencies: [yonder_dep, catch2_dep, threads_dep, dl_dep],
  override_options: ['optimization=0'],
)
subdir('suite')

# What the sanitizers' builds run.
alias_target('sanitized', yonder_tests, wire_tests, unit_tests, strict_provider, hip_standin_lib)
