"""NIXL 1.5's Python agent interface, on Yonder.

`python -m yonder.nixl COMMAND...` makes `import nixl` give this package.
"""

from yonder.nixl._api import *  # noqa: F403
from yonder.nixl._bindings import *  # noqa: F403
