if not catch2_dep.found()
  subdir_done()
endif

foreach folder : ['memory', 'cli']
  if fs.exists(folder / 'meson.build')
    subdir(folder)
  endif
endforeach
