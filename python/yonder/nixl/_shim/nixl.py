"""The launcher puts this folder first in PYTHONPATH, so that this module stands in for NIXL."""

import importlib
import sys

for _part in ("._api", "._bindings", ".logging", ""):
    sys.modules[f"nixl{_part}"] = importlib.import_module(f"yonder.nixl{_part}")
