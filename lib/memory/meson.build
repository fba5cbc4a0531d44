memory_sources = files(
  'arena.cpp',
  'capacity.cpp',
  'copy.cpp',
  'device.cpp',
  'host.cpp',
  'kinds.cpp',
  'process.cpp',
  'sim/engine.cpp',
  'sim/sim.cpp',
  'sim/space.cpp',
)

memory_lib = static_library(
  'yonder-memory',
  memory_sources,
  dependencies: base_dep,
  gnu_symbol_visibility: 'inlineshidden',
)
memory_dep = declare_dependency(link_with: memory_lib, dependencies: base_dep)
