# The runs of the one suite. A filter such as '~[a]~[b]' leaves out the cases with those tags.
# Only `./dev test full` makes the runs that are marked 'full'. Of a run that has a 'quick' filter,
# `./dev test` makes only that part.

# These choose their own providers, or need the local path, so one run of them is enough.
once = '~[own-providers]~[local]'
# These take as long as all the others together.
brief = once + '~[huge]'
# These depend little on memory or modes, so they run on the real providers only.
briefer = brief + '~[scale]~[files]'
briefest = briefer + '~[many-pieces]~[chaos]~[guest]'
# These move bytes in every way, and leave out most faults.
essentials = '[core],[regions],[streams],[batches]~[many-pieces],[transfers]~[huge],[paths]' + once

runs = {
  'local': {'env': {}, 'filter': '~[own-providers]~[huge]'},
  'tcp': {'env': {'FI_PROVIDER': 'tcp'}, 'filter': brief},
  'tcp;ofi_rxm': {'env': {'FI_PROVIDER': 'tcp;ofi_rxm'}, 'filter': brief, 'quick': essentials},
  'sockets': {'env': {'FI_PROVIDER': 'sockets'}, 'filter': brief},
  'shm': {'env': {'FI_PROVIDER': 'shm'}, 'filter': brief},
}

foreach name, rounds : {'local': 340, 'tcp': 340, 'sockets': 170, 'shm': 170, 'tcp;ofi_rxm': 68}
  runs += {
    name + ', long chaos': {
      'label': name,
      'env': runs[name]['env'] + {'YONDER_TEST_ROUNDS': rounds.to_string()},
      'filter': '[chaos]',
      'full': true,
    },
  }
endforeach

if get_variable('hip_standin_dir', '') != ''
  foreach name : ['local', 'tcp']
    runs += {
      name + ' (HIP stand-in)': {
        # Naming hip makes its absence a failure.
        'env': runs[name]['env'] + {'YONDER_TEST_MEMORY': 'host,hip'},
        # The stand-in itself calls operator new for each copy.
        'filter': runs[name]['filter'] + '~[allocations]~[scale]~[guest]',
        'quick': essentials + (name == 'local' ? ',[local]' : ''),
        'standin': true,
      },
    }
  endforeach
endif

# It takes simulated device memory, and no other.
strict = {
  'FI_PROVIDER': 'strict',
  'FI_PROVIDER_PATH': strict_provider_dir,
  'YONDER_TEST_MEMORY': 'host,sim',
}
strict_with_hmem = strict + {'YONDER_TEST_EXPECT_DIRECT': '1'}

runs += {
  'strict:verbs': {'env': strict_with_hmem + {'FI_STRICT_PROFILE': 'verbs'}, 'filter': briefer},
}
# Under a NIC's own name, Yonder treats the strict provider as that NIC.
foreach label, nics : {'efa': 'nic0', 'cxi': 'nic0', 'cxi, two NICs': 'nic0,nic1'}
  name = label.split(',')[0]
  imitation = {'FI_PROVIDER': name, 'FI_STRICT_NAME': name, 'FI_STRICT_PROFILE': name}
  if name == 'cxi'
    imitation += {'FI_STRICT_DMABUF': 'misread'}
  endif
  runs += {
    'strict:' + label: {
      'env': strict_with_hmem + imitation + {'FI_STRICT_NICS': nics},
      'filter': briefer,
      'quick': label == name ? essentials : '[core],[chaos]',
    },
  }
endforeach

runs += {
  'strict:eagain,reorder': {
    'env': strict_with_hmem + {
      'FI_STRICT_PROFILE': 'verbs',
      'FI_STRICT_EAGAIN_RATE': '0.3',
      'FI_STRICT_REORDER': '1',
    },
    'filter': briefest,
    'quick': essentials,
  },
  'strict:tiny-limits': {
    'env': strict + {
      'FI_STRICT_MR_MODE': 'local',
      'FI_STRICT_CONTEXT': 'context',
      'FI_STRICT_MAX_MSG_SIZE': '20001',
      'FI_STRICT_TX_SIZE': '3',
      'FI_STRICT_CQ_SIZE': '16',
      'FI_STRICT_IOV_LIMIT': '1',
      'FI_STRICT_RMA_IOV_LIMIT': '2',
    },
    'filter': briefest,
    'quick': essentials,
  },
  # Without FI_MR_PROV_KEY, it is Yonder that must pick keys which fit.
  'strict:4-byte-keys': {
    'env': strict + {'FI_STRICT_KEY_SIZE': '4'},
    'filter': '[core],[regions]',
  },
}

# Among these sets, each two of the seven mode bits take all four combinations of values.
pairwise_modes = [0, 20, 37, 42, 73, 82, 127]
mode_bits = [1, 2, 4, 8, 16, 32, 64]
foreach first : mode_bits
  foreach second : mode_bits
    seen = []
    foreach modes : pairwise_modes
      seen += modes / first % 2 * 2 + modes / second % 2
    endforeach
    assert(
      first == second or (0 in seen and 1 in seen and 2 in seen and 3 in seen),
      'pairwise_modes misses a combination of the bits @0@ and @1@'.format(first, second),
    )
  endforeach
endforeach

foreach modes : range(128)
  # The highest bit is FI_MR_HMEM.
  base = modes < 64 ? strict : strict_with_hmem
  runs += {
    'strict:modes=@0@'.format(modes): {
      'env': base + {'FI_STRICT_MR_MODE': modes.to_string()},
      'filter': '[core]',
      'suite': 'modes',
      'full': modes not in pairwise_modes,
    },
  }
endforeach

runs += {
  'own providers': {'env': {}, 'filter': '[own-providers]~[delays]~[isolation]~[writers]~[nics]~[failover]~[shared]'},
  'rails': {'env': {}, 'filter': '[nics],[failover],[shared]'},
  'delays': {'env': {}, 'filter': '[delays][own-providers]'},
  'isolation': {'env': {}, 'filter': '[isolation],[writers]'},
  'long delays': {
    'env': {'YONDER_TEST_DELAY_MS': '15000'},
    'filter': '[delays],An outage or a freeze*',
    'full': true,
  },
}

foreach provider, rounds : {'tcp': 180, 'tcp;ofi_rxm': 36, 'sockets': 36, 'strict': 36}
  runs += {
    provider + ', long writers': {
      'env': {'YONDER_TEST_WRITERS': provider, 'YONDER_TEST_ROUNDS': rounds.to_string()},
      'filter': '[writers]',
      'full': true,
    },
  }
endforeach

foreach name : ['local', 'tcp']
  runs += {
    name + ', past 4 GiB': runs[name] + {'label': name, 'filter': '[huge]', 'alone': true, 'full': true},
  }
endforeach

foreach name, run : runs
  if run.has_key('quick')
    runs += {
      name: run + {'full': true},
      name + ', essentials': run + {'label': name, 'filter': run['quick']},
    }
  endif
endforeach

foreach name, run : runs
  settings = environment(run['env'] + {'YONDER_TEST_LABEL': run.get('label', name)})
  depends = [strict_provider]
  # Meson puts each library that a test depends on in its search path, so no other run may name it.
  if run.get('standin', false)
    settings.prepend('LD_LIBRARY_PATH', hip_standin_dir)
    depends += hip_standin_lib
  endif
  test(
    name.replace(':', ' '),
    yonder_tests,
    args: run['filter'],
    env: settings,
    depends: depends,
    suite: [run.get('suite', 'suite')] + (run.get('full', false) ? ['full'] : []),
    # These are the longest tests, so starting them first keeps all cores busy to the end.
    priority: run.has_key('suite') ? 0 : 1,
    is_parallel: not run.get('alone', false),
    timeout: 600,
  )
endforeach
