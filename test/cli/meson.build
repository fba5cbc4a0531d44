python = find_program('python3', required: get_option('tests'))
if not python.found() or not is_variable('gpu_read_server')
  subdir_done()
endif

# Each file's providers. With 'default' none is named, so two processes take the local path.
providers_by_file = {'apps': ['default', 'tcp', 'sockets', 'shm']}
programs = [gpu_read_server, gpu_read_client]
if is_variable('yonder_tool')
  programs += [yonder_tool, map_fill, strict_provider]
  providers_by_file += {
    'bench': ['default', 'tcp'],
    'compare': ['default'],
    'doctor': ['default'],
    'errors': ['default', 'tcp'],
    'examples': ['default', 'tcp'],
    'files': ['default', 'tcp'],
    'manual': ['default'],
    'transfer': ['default', 'tcp'],
    'usage': ['default'],
  }
endif

foreach name, providers : providers_by_file
  foreach provider : providers
    test(
      'cli @0@ (@1@)'.format(name, provider),
      python,
      args: ['-B', files('test_@0@.py'.format(name)), '--verbose'],
      env: {
        'FI_PROVIDER': provider == 'default' ? '' : provider,
        'YONDER_APPS': meson.project_build_root() / 'apps',
      },
      depends: programs,
      suite: ['cli', provider],
      timeout: 600,
    )
  endforeach
endforeach
