if not is_variable('verdicts_dep')
  subdir_done()
endif

test(
  'doctor verdicts',
  executable(
    'verdicts_test',
    files('verdicts_test.cpp'),
    include_directories: '..',
    dependencies: [verdicts_dep, catch2_dep, catch2_main],
    override_options: ['optimization=0'],
  ),
  suite: 'doctor',
)
