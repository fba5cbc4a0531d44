"""Names GPUs and their streams, as the libraries that own them do."""

import ctypes
import functools
import importlib.util
import sys
from pathlib import Path
from typing import Any

from yonder import _core
from yonder._errors import ArgumentError

Stream = tuple[str, int]
"""A GPU such as "cuda:0", and the handle of a stream on it."""


@functools.cache
def prefer_bundled_hip() -> None:
    """Loads PyTorch's own HIP runtime, if it has one, before Yonder looks for the system's.

    A process cannot use two, and PyTorch would load its own whenever it is imported.
    """
    spec = None if "torch" in sys.modules else importlib.util.find_spec("torch")
    if spec and spec.origin and (found := Path(spec.origin).parent / "lib/libamdhip64.so").exists():
        ctypes.CDLL(str(found))


def parse_memory(text: str) -> str:
    if isinstance(text, str) and text.strip().lower().startswith(("auto", "hip")):
        prefer_bundled_hip()
    return _core.parse_memory(text)


def current_gpu() -> str:
    """Returns the GPU that this thread has selected, or "host" if there is none."""
    return _core.current_gpu(parse_memory("auto"))


def torch_gpu(index: int | None) -> str:
    kind = "hip" if getattr(sys.modules["torch"].version, "hip", None) else "cuda"
    return kind if index is None else f"{kind}:{index}"


def torch_stream(stream: Any) -> Stream:
    return torch_gpu(stream.device.index), stream.cuda_stream


def current_torch_stream(index: int | None) -> Stream:
    """Returns the current stream of that GPU, or of PyTorch's current GPU if `index` is None."""
    torch = sys.modules["torch"]
    index = torch.cuda.current_device() if index is None else index
    # The public call makes a Stream object, which takes longer than starting a small transfer.
    return torch_gpu(index), torch._C._cuda_getCurrentRawStream(index)


def stream_of(stream: Any) -> Stream:
    if isinstance(stream, tuple):
        return str(stream[0]), int(stream[1])
    if hasattr(stream, "cuda_stream") and "torch" in sys.modules:
        return torch_stream(stream)
    if hasattr(stream, "ptr") and hasattr(stream, "device_id"):
        # CuPy's default streams have the number -1, and are those of the current GPU.
        gpu = current_gpu()
        kind = gpu.partition(":")[0]
        return gpu if stream.device_id < 0 else f"{kind}:{stream.device_id}", stream.ptr
    if (protocol := getattr(stream, "__cuda_stream__", None)) is not None:
        _version, handle = protocol() if callable(protocol) else protocol
        return current_gpu(), int(handle)
    raise ArgumentError(
        "a stream is PyTorch's, CuPy's, one with __cuda_stream__, or a pair such as "
        "('cuda:0', handle)"
    )
