vertex_buffer_dep = dependency('', required: false)

if not get_option('tools').disable_auto_if(meson.is_subproject()).allowed()
  subdir_done()
endif

if not wheel
  gpu_read_server = executable('gpu_read_server', 'gpu_read_server.cpp', dependencies: yonder_dep)
  gpu_read_client = executable('gpu_read_client', 'gpu_read_client.cpp', dependencies: yonder_dep)
  map_fill = executable('map_fill', 'map_fill.cpp', dependencies: yonder_dep)
  if add_languages('c', native: false, required: false)
    executable('c_read', 'c_read.c', dependencies: yonder_dep, override_options: ['c_std=c99'])
  endif
  subdir('opengl')
  if vertex_buffer_dep.found()
    executable('gl_read', 'gl_read.cpp', dependencies: vertex_buffer_dep)
  endif
endif

cli11_dep = dependency('CLI11', version: '>=2.1', include_type: 'system', required: get_option('tools'))
json_dep = dependency('nlohmann_json', version: '>=3.9', include_type: 'system', required: get_option('tools'))
if not (cli11_dep.found() and json_dep.found())
  subdir_done()
endif

verdicts_dep = declare_dependency(
  link_with: static_library(
    'verdicts',
    files('cli/quantity.cpp', 'doctor/verdicts.cpp'),
    dependencies: fabric_dep,
  ),
  include_directories: '.',
  dependencies: [yonder_dep, fabric_dep],
)
verbs_dep = dependency('libibverbs', include_type: 'system', required: false)
verbs_args = verbs_dep.found() ? ['-DYONDER_WITH_RDMA_CORE'] : []
if verbs_dep.found() and cpp.has_function('ibv_is_fork_initialized', dependencies: verbs_dep)
  verbs_args += '-DYONDER_WITH_FORK_STATUS'
endif

yonder_tool = executable(
  'yonder',
  files(
    'bench/bench.cpp',
    'bench/cases.cpp',
    'bench/mailbox.cpp',
    'bench/mover.cpp',
    'bench/owner.cpp',
    'bench/plain.cpp',
    'bench/pool.cpp',
    'bench/rig.cpp',
    'bench/sampling.cpp',
    'bench/shape.cpp',
    'bench/trials.cpp',
    'cli/arguments.cpp',
    'cli/doctor.cpp',
    'cli/input.cpp',
    'cli/interrupt.cpp',
    'cli/json.cpp',
    'cli/listing.cpp',
    'cli/main.cpp',
    'cli/move.cpp',
    'cli/output.cpp',
    'cli/owner_process.cpp',
    'cli/progress.cpp',
    'cli/serve.cpp',
    'cli/streams.cpp',
    'cli/table.cpp',
    'doctor/facts.cpp',
    'doctor/listener.cpp',
    'doctor/moves.cpp',
    'doctor/pair.cpp',
    'doctor/protocol.cpp',
    'doctor/rdma.cpp',
    'doctor/trials.cpp',
    'doctor/visit.cpp',
  ),
  cpp_args: verbs_args,
  dependencies: [verdicts_dep, drivers_dep, verbs_dep, cli11_dep, json_dep],
  install: true,
  kwargs: wheel ? {'install_dir': python3.get_install_dir(subdir: 'yonder', pure: false)} : {},
)
if not wheel
  install_man('yonder.1')
endif
