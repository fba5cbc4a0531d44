"""NIXL 1.5's Python agent interface, implemented on Yonder.

Start with `nixl_agent`. To run a framework unchanged, use `python -m yonder.nixl COMMAND...`, which
makes `import nixl` give this package. It needs NumPy. docs/frameworks.md is its guide.

The names are NIXL's, and so are two terms. A *descriptor* here is a range of memory: an address, a
size and a device number. An agent's *metadata* is the bytes that another agent needs in order to
reach it and its registered memory.

The package also has NIXL's constants, such as `DEFAULT_COMM_PORT`, `NIXL_INIT_AGENT` and the
members of `nixl_mem_t`.
"""

from yonder.nixl._api import *  # noqa: F403
from yonder.nixl._bindings import *  # noqa: F403
