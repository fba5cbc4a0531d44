if not get_option('tools').allowed()
  subdir_done()
endif

gpu_read_server = executable('gpu_read_server', 'gpu_read_server.cpp', dependencies: yonder_dep)
gpu_read_client = executable('gpu_read_client', 'gpu_read_client.cpp', dependencies: yonder_dep)

cli11_dep = dependency('CLI11', version: '>=2.1', include_type: 'system', required: get_option('tools'))
json_dep = dependency('nlohmann_json', version: '>=3.9', include_type: 'system', required: get_option('tools'))
if not (cli11_dep.found() and json_dep.found())
  subdir_done()
endif

yonder_tool = executable(
  'yonder',
  files(
    'bench/bench.cpp',
    'bench/cases.cpp',
    'bench/mailbox.cpp',
    'bench/mover.cpp',
    'bench/owner.cpp',
    'bench/owner_process.cpp',
    'bench/plain.cpp',
    'bench/pool.cpp',
    'bench/rig.cpp',
    'bench/sampling.cpp',
    'bench/shape.cpp',
    'bench/trials.cpp',
    'cli/arguments.cpp',
    'cli/input.cpp',
    'cli/interrupt.cpp',
    'cli/json.cpp',
    'cli/listing.cpp',
    'cli/main.cpp',
    'cli/move.cpp',
    'cli/output.cpp',
    'cli/progress.cpp',
    'cli/quantity.cpp',
    'cli/serve.cpp',
    'cli/streams.cpp',
    'cli/table.cpp',
  ),
  dependencies: [yonder_dep, base_dep, fabric_dep, cli11_dep, json_dep],
  install: true,
)
