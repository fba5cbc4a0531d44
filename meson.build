project(
  'yonder',
  'cpp',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=0.61',
  default_options: ['cpp_std=c++20', 'warning_level=3', 'buildtype=release'],
)

fs = import('fs')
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
sodium_dep = dependency('libsodium')
libfabric_dep = dependency('libfabric', version: '>=1.17', include_type: 'system')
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
if not wheel
  install_subdir('include/yonder', install_dir: get_option('includedir'))
  subdir('apps')
  subdir('test')
endif
