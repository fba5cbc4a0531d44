"""NIXL's extension crashes as it loads if conda's PyTorch came first, so it loads at the start."""

import importlib

importlib.import_module("nixl_cu13._api")
