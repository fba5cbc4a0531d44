project(
  'yonder',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=0.61',
  default_options: ['cpp_std=c++20', 'warning_level=3', 'buildtype=release'],
)

fs = import('fs')

# All that is missing is named at once, because pip shows only the end of a failed build.
missing = []
if not add_languages('cpp', native: false, required: false)
  missing += 'g++'
endif
sodium_dep = dependency('libsodium', required: false)
libfabric_dep = dependency('libfabric', version: '>=1.17', include_type: 'system', required: false)
if not (sodium_dep.found() and libfabric_dep.found())
  missing += find_program('pkg-config', 'pkgconf', required: false).found() ? [] : 'pkg-config'
  missing += sodium_dep.found() ? [] : 'libsodium-dev'
  missing += libfabric_dep.found() ? [] : 'libfabric-dev (1.17 or later)'
endif
if get_option('python').enabled()
  headers = import('python').find_installation().get_path('include')
  missing += fs.is_file(headers / 'Python.h') ? [] : 'python3-dev'
endif
if missing != []
  error('Install these system packages, as Debian and Ubuntu name them:', ', '.join(missing))
endif

cpp = meson.get_compiler('cpp')
wheel = get_option('wheel')
add_project_arguments('-Wshadow', language: 'cpp')
if cpp.get_id() == 'clang'
  add_project_arguments('-Wthread-safety', language: 'cpp')
endif
if cpp.get_id() == 'gcc' and cpp.version().version_compare('<13')
  # GCC bug 105329: false alarms inside std::string.
  add_project_arguments('-Wno-restrict', language: 'cpp')
endif

threads_dep = dependency('threads')
dl_dep = cpp.find_library('dl', required: false)
# Before glibc 2.34, this has shm_open.
rt_dep = cpp.find_library('rt', required: false)
# libyonder loads libfabric itself: see lib/fabric/library.hpp.
libfabric_headers_dep = libfabric_dep.partial_dependency(compile_args: true, includes: true)

catch2_dep = dependency('', required: false)
if get_option('tests').disable_auto_if(meson.is_subproject()).allowed()
  catch2_dep = dependency('catch2-with-main', required: false, allow_fallback: false)
  if not catch2_dep.found()
    catch2_dep = dependency('catch2', version: '>=2.13', required: false, allow_fallback: false)
  endif
  if not catch2_dep.found()
    catch2_dep = dependency(
      'catch2-with-main',
      required: get_option('tests'),
      allow_fallback: true,
      default_options: ['tests=false'],
    )
  endif
endif

subdir('lib')
subdir('python')
subdir('apps')
if not wheel
  install_subdir('include/yonder', install_dir: get_option('includedir'))
  subdir('packaging')
  subdir('test')
endif
