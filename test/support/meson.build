# Filling and comparing memory takes most of the suite's time, so that part stays optimised.
harness_lib = static_library(
  'harness',
  files(
    'app_stream.cpp',
    'block.cpp',
    'child.cpp',
    'cuda_buffers.cpp',
    'cuda_checker.cpp',
    'gpu_runtime.cpp',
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
    'strict.cpp',
    'threads.cpp',
    'usage.cpp',
  ),
  include_directories: test_include,
  cpp_args: vertex_buffer_dep.found() ? ['-DYONDER_TEST_OPENGL'] : [],
  dependencies: [yonder_dep.partial_dependency(includes: true), vertex_buffer_dep],
  override_options: ['optimization=2'],
)

suite_runner = static_library(
  'suite-runner',
  'main.cpp',
  include_directories: test_include,
  dependencies: catch2_dep,
  override_options: runner_options,
)

harness_sources = files('allocations.cpp', 'suite.cpp')
