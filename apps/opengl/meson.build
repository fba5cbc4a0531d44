egl_dep = dependency('egl', required: false)
opengl_dep = dependency('opengl', required: false)
if not (have_cuda and egl_dep.found() and opengl_dep.found() and cpp.has_header('GL/gl.h'))
  subdir_done()
endif
cudart_dep = cpp.find_library(
  'cudart_static',
  dirs: toolkit_root['cuda'] == '' ? [] : toolkit_root['cuda'] / 'lib64',
  required: false,
)
if not cudart_dep.found()
  subdir_done()
endif

gl_deps = [
  declare_dependency(compile_args: '-DGL_GLEXT_PROTOTYPES', include_directories: '..'),
  yonder_dep,
  egl_dep,
  opengl_dep,
  cuda_headers_dep,
  cudart_dep,
  threads_dep,
  dl_dep,
]
vertex_buffer_dep = declare_dependency(
  link_with: static_library('vertex-buffer', 'vertex_buffer.cpp', dependencies: gl_deps),
  dependencies: gl_deps,
)
