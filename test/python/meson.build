if not is_variable('python_package')
  test('python', find_program('sh'), args: ['-c', 'echo "skipped: no pybind11 or Python headers"; exit 77'])
  subdir_done()
endif

foreach name : ['core', 'arrays', 'layouts', 'tables', 'metrics', 'nixl', 'nixl_faults', 'nixl_layouts', 'gpu', 'examples']
  foreach provider : ['default', 'tcp']
    test(
      'python @0@ (@1@)'.format(name, provider),
      python3,
      args: ['-B', files('test_@0@.py'.format(name)), '--verbose'],
      env: {
        'FI_PROVIDER': provider == 'default' ? '' : provider,
        'PYTHONPATH': meson.project_build_root() / 'python',
        'PYTHONDONTWRITEBYTECODE': '1',
      },
      depends: [python_package, strict_provider],
      suite: ['python', provider],
      timeout: 600,
    )
  endforeach
endforeach
