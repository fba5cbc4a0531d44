# By default, the Python that runs Meson.
python3 = import('python').find_installation(
  required: get_option('python').disable_auto_if(meson.is_subproject()),
)
if not python3.found()
  subdir_done()
endif
python_dep = python3.dependency(required: get_option('python'), include_type: 'system')
pybind11 = run_command(python3, '-c', 'import pybind11; print(pybind11.get_include())', check: false)
get_option('python').require(pybind11.returncode() == 0, error_message: 'found no pybind11')
if not python_dep.found() or pybind11.returncode() != 0
  subdir_done()
endif
pybind11_folder = pybind11.stdout().strip()

python_core = python3.extension_module(
  '_core',
  files(
    'src/array.cpp',
    'src/batches.cpp',
    'src/context.cpp',
    'src/dlpack.cpp',
    'src/memory.cpp',
    'src/module.cpp',
    'src/transfers.cpp',
  ),
  # Naming the system's own folder would upset the standard library's #include_next.
  cpp_args: fs.is_samepath(pybind11_folder, '/usr/include') ? [] : ['-isystem' + pybind11_folder],
  dependencies: [python_dep, yonder_dep],
  override_options: ['optimization=2'],
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'src/exports.map',
  link_depends: 'src/exports.map',
  build_rpath: wheel ? '' : '$ORIGIN/../../lib',  # As seen from its link in the package.
  subdir: 'yonder',
  install: wheel,
)

python_sources = files(
  'yonder/__init__.py',
  'yonder/__main__.py',
  'yonder/_arrays.py',
  'yonder/_batches.py',
  'yonder/_context.py',
  'yonder/_core.pyi',
  'yonder/_dtypes.py',
  'yonder/_errors.py',
  'yonder/_layouts.py',
  'yonder/_local_arrays.py',
  'yonder/_log.py',
  'yonder/_memory.py',
  'yonder/_operations.py',
  'yonder/_peer.py',
  'yonder/_regions.py',
  'yonder/_state_dicts.py',
  'yonder/_streams.py',
  'yonder/_tensors.py',
  'yonder/_transfers.py',
  'yonder/_vllm_plugin.py',
  'yonder/prometheus.py',
  'yonder/py.typed',
)
python_folder = meson.current_source_dir() / 'yonder'
if wheel
  python3.install_sources(python_sources, subdir: 'yonder', pure: false)
  foreach package : ['nixl', 'weights']
    install_subdir(
      'yonder' / package,
      install_dir: python3.get_install_dir(subdir: 'yonder', pure: false),
      exclude_directories: ['__pycache__', '_shim/__pycache__'],
      install_tag: 'python-runtime',
    )
  endforeach
endif

# With build/python in PYTHONPATH, the package imports from the build.
python_package = custom_target(
  'python package',
  input: [python_sources, python_core],
  output: 'yonder',
  command: [
    'sh', '-c', 'rm -rf "$0" && mkdir "$0" && ln -sr "$@" "$0"',
    '@OUTPUT@', '@INPUT@', python_folder / 'nixl', python_folder / 'weights',
  ],
  build_by_default: not wheel,
)
