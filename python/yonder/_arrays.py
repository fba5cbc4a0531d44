"""Finds the memory behind tensors and arrays, without importing their libraries."""

import array
import math
import operator
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from yonder import _core
from yonder._errors import ArgumentError

Stream = tuple[str, int]
"""A GPU such as "cuda:0", and the handle of a stream on it."""

_LEGACY_STREAM = 1
_KIND_BY_LETTER = {"b": "bool", "i": "int", "u": "uint", "f": "float", "c": "complex"}
_KIND_BY_FORMAT = {
    format: kind
    for kind, formats in {
        "bool": "?",
        "int": "b h i l q n",
        "uint": "B H I L Q N c",
        "float": "e f d",
        "complex": "Zf Zd",
    }.items()
    for format in formats.split()
}
_KIND_BY_DLPACK = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_DLPACK_STREAMS = {2: ("cuda", _LEGACY_STREAM), 13: ("cuda", _LEGACY_STREAM), 10: ("hip", 0)}


class Array(NamedTuple):
    extent: tuple[int, int]
    """The address, and the size in bytes."""
    dtype: str
    shape: tuple[int, ...]
    writable: bool
    stream: Stream | None
    """Where work on it may be pending."""
    keeper: object
    """The memory stays allocated while this lives."""

    @property
    def layout(self) -> str:
        """Such as "float32[2,3]"."""
        return f"{self.dtype}[{','.join(map(str, self.shape))}]"


def _dtype(kind: str | None, bits: int) -> str:
    return "bool" if kind == "bool" else f"{kind or 'void'}{bits}"


def _require_contiguous(contiguous: bool) -> None:
    if not contiguous:
        raise ArgumentError("it is not contiguous; use .contiguous() or ascontiguousarray()")


def _is_row_major(shape: Sequence[int], strides: Sequence[int] | None, step: int) -> bool:
    if not strides or 0 in shape:
        return True
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        if length > 1 and stride != step:
            return False
        step *= length
    return True


def is_torch_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def torch_stream(stream: Any) -> Stream:
    kind = "hip" if getattr(sys.modules["torch"].version, "hip", None) else "cuda"
    return f"{kind}:{stream.device.index}", stream.cuda_stream


def _current_stream(device: Any, streams: dict[Any, Stream]) -> Stream | None:
    if device.type == "cuda" and device not in streams:
        streams[device] = torch_stream(sys.modules["torch"].cuda.current_stream(device))
    return streams.get(device)


def _from_torch(tensor: Any, streams: dict[Any, Stream]) -> Array:
    torch = sys.modules["torch"]
    device = tensor.device
    if device.type not in ("cpu", "cuda") or tensor.layout != torch.strided:
        raise ArgumentError(
            f"it is a {tensor.layout} tensor on {device}, not a dense CPU or GPU one"
        )
    if tensor.is_conj() or tensor.is_neg():
        raise ArgumentError("it is a lazy view; use .resolve_conj() or .resolve_neg()")
    _require_contiguous(tensor.is_contiguous())
    extent = tensor.data_ptr(), tensor.numel() * tensor.element_size()
    if extent[0] == 0 and extent[1] > 0:
        raise ArgumentError("it has no memory of its own; for a DTensor, use .to_local()")
    dtype = str(tensor.dtype).removeprefix("torch.")
    # The detached tensor keeps the storage, even if the caller gives this one another.
    return Array(
        extent, dtype, tuple(tensor.shape), True, _current_stream(device, streams), tensor.detach()
    )


def _from_cuda_interface(value: object, interface: dict[str, Any]) -> Array:
    shape, typestr = tuple(interface["shape"]), interface["typestr"]
    item_size = int(typestr[2:])
    _require_contiguous(
        _is_row_major(shape, interface.get("strides"), item_size) and interface.get("mask") is None
    )
    address, read_only = interface["data"]
    size, handle = math.prod(shape) * item_size, interface.get("stream")
    memory = _core.memory_of(address) if handle and size else "host"
    stream = (memory, handle or 0) if memory.startswith(("cuda", "hip")) else None
    dtype = _dtype(_KIND_BY_LETTER.get(typestr[1]), 8 * item_size)
    return Array((address, size), dtype, shape, not read_only, stream, value)


def _from_buffer(view: memoryview) -> Array:
    _require_contiguous(view.c_contiguous)
    if "O" in view.format.partition(":")[0] or ":O:" in view.format:
        raise ArgumentError("it holds Python objects, whose bytes mean nothing elsewhere")
    dtype = _dtype(_KIND_BY_FORMAT.get(view.format.lstrip("@=<")), 8 * view.itemsize)
    extent = _core.address_of(view), view.nbytes
    return Array(extent, dtype, view.shape or (), not view.readonly, None, view)


def _from_dlpack(value: Any) -> Array:
    device_type, device = value.__dlpack_device__()
    kind, handle = _DLPACK_STREAMS.get(int(device_type), ("", None))
    capsule = value.__dlpack__(stream=handle) if kind else value.__dlpack__()
    address, code, bits, shape, strides = _core.unpack_dlpack(capsule)
    _require_contiguous(_is_row_major(shape, strides, 1))
    extent = address, (math.prod(shape) * bits + 7) // 8
    stream = None if handle is None else (f"{kind}:{device}", handle)
    return Array(
        extent, _dtype(_KIND_BY_DLPACK.get(code), bits), tuple(shape), True, stream, capsule
    )


def _resolve(value: Any, streams: dict[Any, Stream]) -> Array:
    if is_torch_tensor(value):
        return _from_torch(value, streams)
    if hasattr(value, "_as_array"):
        own: Array = value._as_array()
        return own
    if (interface := getattr(value, "__cuda_array_interface__", None)) is not None:
        return _from_cuda_interface(value, interface)
    try:
        view = memoryview(value)
    except (TypeError, ValueError, BufferError):
        if hasattr(value, "__dlpack__"):
            return _from_dlpack(value)
        raise ArgumentError(
            f"a {type(value).__name__} has no DLPack, CUDA array interface or buffer protocol"
        ) from None
    return _from_buffer(view)


def resolve(
    value: object, role: str, *, writable: bool = False, streams: dict[Any, Stream] | None = None
) -> Array:
    """`role` names it in errors. `streams` saves asking PyTorch anew for each of many tensors."""
    try:
        found = _resolve(value, {} if streams is None else streams)
        if writable and not found.writable:
            raise ArgumentError("it is read-only")
    except ArgumentError as error:
        raise ArgumentError(f"cannot use {role}: {error}") from None
    return found


def stream_now(value: Any, streams: dict[Any, Stream]) -> Stream | None:
    """Of an array that has been resolved before."""
    if is_torch_tensor(value):
        return _current_stream(value.device, streams)
    return resolve(value, "the batch's memory", streams=streams).stream


def resolve_numbers(numbers: Any, role: str, dtypes: tuple[str, ...]) -> Array:
    """Integers in host memory. Arrays of one of `dtypes` are used in place."""
    if is_torch_tensor(numbers):
        numbers = numbers.cpu().contiguous()
    elif hasattr(numbers, "__cuda_array_interface__") and hasattr(numbers, "get"):
        numbers = numbers.get()
    elif isinstance(numbers, list | tuple | range):
        try:
            numbers = array.array("q", numbers)
        except (TypeError, OverflowError) as error:
            raise ArgumentError(f"cannot use {role}: {error}") from None
    elif hasattr(numbers, "flags") and not numbers.flags.c_contiguous:
        numbers = numbers.copy()
    found = resolve(numbers, role)
    if found.dtype not in dtypes or _core.memory_of(found.extent[0]) != "host":
        raise ArgumentError(
            f"{role} must be {' or '.join(dtypes)} in host memory, not {found.layout}"
        )
    return found


def unsigned(value: int, role: str) -> int:
    number = operator.index(value)
    if not 0 <= number < 2**64:
        raise ArgumentError(f"{role} is {number}, which is negative or too large", "out_of_range")
    return number
