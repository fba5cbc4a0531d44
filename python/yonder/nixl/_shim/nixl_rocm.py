"""On AMD's GPUs, vLLM imports NIXL by this name."""

import importlib
import sys

importlib.import_module("nixl")
for _name in [name for name in sys.modules if name.partition(".")[0] == "nixl"]:
    sys.modules[_name.replace("nixl", "nixl_rocm", 1)] = sys.modules[_name]
