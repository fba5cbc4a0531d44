if not is_variable('python_package')
  test('python', find_program('sh'), args: ['-c', 'echo "skipped: no pybind11 or Python headers"; exit 77'])
  subdir_done()
endif

python_tests = {
  'quick': [
    'core', 'arrays', 'layouts', 'tables', 'metrics', 'nixl', 'nixl_faults', 'nixl_layouts',
    'weights', 'versions', 'relays', 'stress', 'gpu', 'examples',
  ],
  'full': ['weights', 'stress'],
}
foreach scale, names : python_tests
  foreach name : names
    foreach provider : ['default', 'tcp']
      test(
        'python @0@ (@1@@2@)'.format(name, provider, scale == 'full' ? ', at length' : ''),
        python3,
        args: ['-B', files('test_@0@.py'.format(name)), '--verbose'],
        env: {
          'FI_PROVIDER': provider == 'default' ? '' : provider,
          'PYTHONPATH': meson.project_build_root() / 'python',
          'PYTHONDONTWRITEBYTECODE': '1',
          'YONDER_TEST_SCALE': scale,
        },
        depends: [python_package, strict_provider],
        suite: [scale == 'full' ? 'full' : 'python', provider],
        timeout: 600,
      )
    endforeach
  endforeach
endforeach
