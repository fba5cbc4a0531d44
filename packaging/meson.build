# libfabric/build compiles these for real. Here the compiler's warnings and clang-tidy check them.
if get_option('tests').allowed() and add_languages('c', native: false, required: false)
  static_library(
    'libfabric-glue',
    ['libfabric/rdma_core.c'] + (have_cuda ? ['libfabric/cuda_runtime.c'] : []),
    dependencies: cuda_headers_dep,
    override_options: ['unity=off'],
  )
endif
