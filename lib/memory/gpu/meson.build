embed = find_program('embed.sh')
toolkit_roots = find_program('toolkit-roots.sh')
copy_kernel_source = files('copy_kernel.hpp')

# The calls into the runtimes, which keep no state, so `yonder doctor` can link them too.
driver_sources = files('absent.cpp', 'library.cpp', 'survey.cpp', 'trace.cpp')
gpu_sources = files(
  'allocations.cpp',
  'context.cpp',
  'stream_waits.cpp',
  'list_copier.cpp',
  'progress_tracker.cpp',
  'runtime.cpp',
  'streams.cpp',
)
gpu_args = []

# Only the toolkits' headers are used: their libraries are loaded at run time.
toolkit_args = {'cuda': [], 'hip': ['-D__HIP_PLATFORM_AMD__']}
toolkit_root = {'cuda': '', 'hip': ''}
foreach toolkit, header : {'cuda': 'cuda.h', 'hip': 'hip/hip_runtime_api.h'}
  foreach root : run_command(toolkit_roots, toolkit, check: true).stdout().split('\n')
    if toolkit_root[toolkit] == '' and root != '' and fs.is_file(root / 'include' / header)
      toolkit_root += {toolkit: root}
      # Naming the system's own folder would upset the standard library's #include_next.
      if root not in ['/', '/usr']
        toolkit_args += {toolkit: toolkit_args[toolkit] + ['-isystem' + root / 'include']}
      endif
    endif
  endforeach
endforeach

have_cuda = get_option('cuda').allowed() and cpp.has_header_symbol(
  'cuda.h',
  'cuMemGetHandleForAddressRange',
  args: toolkit_args['cuda'],
)
get_option('cuda').require(
  have_cuda,
  error_message: 'found no cuda.h of CUDA 11.8 or later; set CUDA_PATH to the toolkit',
)
cuda_headers_dep = declare_dependency(compile_args: have_cuda ? toolkit_args['cuda'] : [])
have_cuda_kernel = false
if have_cuda
  nvcc = find_program(toolkit_root['cuda'] / 'bin/nvcc', 'nvcc', required: false)
  have_cuda_kernel = nvcc.found() and run_command(
    nvcc, '-x', 'cu', '--ptx', '-std=c++17', '-allow-unsupported-compiler', '-w', copy_kernel_source,
    '-o', meson.current_build_dir() / 'trial.ptx',
    check: false,
  ).returncode() == 0
  kernel_images = [[], []]
  if have_cuda_kernel
    kernel_images = custom_target(
      'copy kernel',
      input: copy_kernel_source,
      output: ['copy_kernel.ptx', 'copy_kernel.fatbin'],
      command: [find_program('build-kernel.sh'), nvcc, '@INPUT@', '@OUTPUT@'],
    )
  endif
  driver_sources += files('cuda.cpp')
  foreach name, index : {'copy_kernel_ptx': 0, 'copy_kernel_fatbin': 1}
    driver_sources += custom_target(
      name + '.cpp',
      output: name + '.cpp',
      command: [embed, name, kernel_images[index]],
      capture: true,
    )
  endforeach
  gpu_args += '-DYONDER_WITH_CUDA'
endif

have_nvtx = have_cuda and cpp.has_header('nvtx3/nvToolsExt.h', args: toolkit_args['cuda'])
if have_nvtx
  gpu_args += '-DYONDER_WITH_NVTX'
endif

have_hip = get_option('hip').allowed() and cpp.has_header_symbol(
  'hip/hip_runtime_api.h',
  'hipThreadExchangeStreamCaptureMode',
  args: toolkit_args['hip'],
)
get_option('hip').require(
  have_hip,
  error_message: 'found no headers of HIP 5.2 or later; install libamdhip64-dev or set ROCM_PATH',
)
hip_headers_dep = declare_dependency(compile_args: have_hip ? toolkit_args['hip'] : [])
if have_hip
  hip_major_version = cpp.get_define(
    'HIP_VERSION_MAJOR',
    prefix: '#include <hip/hip_version.h>',
    args: toolkit_args['hip'],
  )
  driver_sources += files('hip.cpp', 'hip_compiler.cpp')
  driver_sources += custom_target(
    'copy_kernel_source.cpp',
    input: copy_kernel_source,
    output: 'copy_kernel_source.cpp',
    command: [embed, 'copy_kernel_source', '@INPUT@'],
    capture: true,
  )
  gpu_args += '-DYONDER_WITH_HIP'
endif

summary(
  {'CUDA': have_cuda, 'CUDA copy kernel': have_cuda_kernel, 'NVTX': have_nvtx, 'HIP': have_hip},
  section: 'GPU memory',
  bool_yn: true,
)
