project('consumer', 'cpp', default_options: ['cpp_std=c++20'])

executable(
  'gpu_read_client',
  'gpu_read_client.cpp',
  dependencies: dependency('yonder', fallback: 'yonder'),
)
