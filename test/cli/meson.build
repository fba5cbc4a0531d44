python = find_program('python3', required: get_option('tests'))
if not python.found() or not is_variable('gpu_read_server')
  subdir_done()
endif

# Each file's providers. With 'default' none is named, so two processes take the local path.
quick = {'apps': ['default', 'tcp', 'sockets', 'shm']}
full = {}
programs = [gpu_read_server, gpu_read_client]
if is_variable('yonder_tool')
  programs += [yonder_tool, map_fill, strict_provider]
  if have_nvtx
    programs += shared_module('nvtx_recorder', 'nvtx_recorder.cpp', dependencies: cuda_headers_dep)
  endif
  quick += {
    'bench': ['default'],
    'compare': ['default'],
    'doctor': ['default'],
    'errors': ['tcp'],
    'examples': ['default', 'tcp'],
    'files': ['default'],
    'libfabric': ['default'],
    'manual': ['default'],
    'stats': ['default'],
    'transfer': ['tcp'],
    'usage': ['default'],
  }
  full += {'bench': ['tcp'], 'errors': ['default'], 'files': ['tcp'], 'transfer': ['default']}
endif

foreach name, providers : quick
  foreach provider : providers + full.get(name, [])
    is_quick = provider in providers
    settings = {
      'FI_PROVIDER': provider == 'default' ? '' : provider,
      'YONDER_APPS': meson.project_build_root() / 'apps',
    }
    test(
      'cli @0@ (@1@)'.format(name, provider),
      python,
      args: ['-B', files('test_@0@.py'.format(name)), '--verbose'],
      env: is_quick ? settings : settings + {'YONDER_TEST_LARGE': '1'},
      depends: programs,
      suite: ['cli', provider] + (is_quick ? [] : ['full']),
      timeout: 600,
    )
  endforeach
endforeach

if is_variable('yonder_tool')
  # One guide's program imports the package, so it needs the Python that the package was built for.
  has_package = is_variable('python_package')
  test(
    'cli guides (default)',
    has_package ? python3 : python,
    args: ['-B', files('test_guides.py'), '--verbose'],
    env: {
      'FI_PROVIDER': '',
      'PYTHONDONTWRITEBYTECODE': '1',
      'PYTHONPATH': meson.project_build_root() / 'python',
      'YONDER_APPS': meson.project_build_root() / 'apps',
    },
    depends: has_package ? [yonder_tool, python_package] : [yonder_tool],
    suite: ['cli', 'default'],
    timeout: 600,
  )
endif
