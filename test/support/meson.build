# Filling and comparing memory takes most of the suite's time, so that part stays optimised.
harness_lib = static_library(
  'harness',
  files(
    'block.cpp',
    'child.cpp',
    'cuda_checker.cpp',
    'layout.cpp',
    'loopback.cpp',
    'message.cpp',
    'outcome.cpp',
    'partner.cpp',
    'pattern.cpp',
    'providers.cpp',
    'rails.cpp',
    'results.cpp',
    'run.cpp',
    'settings.cpp',
    'stream.cpp',
    'stream_jobs.cpp',
    'threads.cpp',
    'usage.cpp',
  ),
  include_directories: test_include,
  dependencies: [yonder_dep.partial_dependency(includes: true)],
  override_options: ['optimization=2'],
)

harness_sources = files('allocations.cpp', 'main.cpp', 'suite.cpp')
