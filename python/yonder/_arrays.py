"""Finds the memory behind tensors and arrays, without importing their libraries."""

import array
import math
import operator
from typing import Any

from yonder import _core, _dtypes
from yonder._core import Array
from yonder._errors import ArgumentError, Error
from yonder._streams import Stream, current_gpu
from yonder._tensors import (
    from_storage,
    from_tensor,
    is_storage,
    is_tensor,
    quick_readers,
    require_known_gpu,
)

WIDE_INTEGERS = ("int64", "uint64")
INDEX_INTEGERS = (*WIDE_INTEGERS, "int32")

_LEGACY_STREAM = 1
_DLPACK_STREAMS = {2: ("cuda", _LEGACY_STREAM), 13: ("cuda", _LEGACY_STREAM), 10: ("hip", 0)}
_DLPACK_HOST_DEVICES = (1, 3, 11)
_DLPACK_READ_ONLY_OR_COPIED = 0b011
_DLPACK_PADDED = 0b100

_read_buffer = _core.buffer_reader(_dtypes.BY_FORMAT)


def describe(found: Array) -> str:
    """Returns the array's type and shape, such as "float32[2,3]"."""
    dtype, mark, quantization = found.dtype.partition(_dtypes.QUANTIZATION_MARK)
    return f"{dtype}[{','.join(map(str, found.shape))}]{mark}{quantization}"


def plain_bytes(address: int, size: int, writable: bool = True, keeper: object = None) -> Array:
    return Array(address, "uint8", 1, (size,), None, writable, None, keeper)


def _from_interface(value: object, interface: dict[str, Any], stream: Stream | None) -> Array:
    if interface.get("mask") is not None:
        raise ArgumentError("it has a mask")
    dtype, item_size = _dtypes.of_typestr(interface["typestr"], getattr(value, "dtype", None))
    address, read_only = interface["data"]
    shape, strides = interface["shape"], interface.get("strides")
    return Array(address, dtype, item_size, shape, strides, not read_only, stream, value)


def _from_cuda_interface(value: object, interface: dict[str, Any]) -> Array:
    address, read_only = interface["data"]
    if "stream" not in interface and hasattr(value, "__dlpack__"):
        # Only DLPack makes such a producer, as JAX is, order its pending work.
        return _from_dlpack(value, read_only)
    stream = None
    if 0 not in interface["shape"]:
        # The memory may be pinned host memory, but not that of an unknown GPU.
        memory = _core.memory_holding((address, 1), False)
        if handle := interface.get("stream"):
            memory = current_gpu() if memory == "host" else memory
            stream = (memory, handle) if memory.startswith(("cuda", "hip")) else None
    return _from_interface(value, interface, stream)


def _from_buffer(view: memoryview) -> Array:
    if view.suboffsets:
        raise ArgumentError("it is an array of pointers to rows")
    dtype = _dtypes.of_buffer(view.format, view.itemsize)
    shape, writable = view.shape or (), not view.readonly
    return Array(
        _core.address_of(view), dtype, view.itemsize, shape, view.strides, writable, None, view
    )


def _export(value: Any, **options: object) -> object:
    try:
        return value.__dlpack__(max_version=(1, 0), copy=False, **options)
    except TypeError:
        return value.__dlpack__(**options)


def _from_dlpack(value: Any, read_only: bool = False) -> Array:
    device_type, device = map(int, value.__dlpack_device__())
    kind, handle = _DLPACK_STREAMS.get(device_type, ("", 0))
    if not kind and device_type not in _DLPACK_HOST_DEVICES:
        raise ArgumentError(f"its DLPack device type {device_type} is not host, CUDA or HIP memory")
    capsule = _export(value, stream=handle) if kind else _export(value)
    address, (code, bits, lanes), shape, steps, flags = _core.unpack_dlpack(capsule)
    # JAX arrays are immutable, but their capsules do not say so.
    read_only |= type(value).__module__.startswith("jax") or flags & _DLPACK_READ_ONLY_OR_COPIED > 0
    dtype = _dtypes.of_dlpack(code, bits, lanes)
    size = (bits * lanes + 7) // 8
    stream = (f"{kind}:{device}", handle) if kind else None
    strides = [step * size for step in steps]
    found = Array(address, dtype, size, shape, strides, not read_only, stream, capsule)
    if bits * lanes % 8 and not flags & _DLPACK_PADDED:
        if not found.contiguous:
            raise ArgumentError("its elements are parts of bytes, so it has to be contiguous")
        packed = ((math.prod(shape) * bits * lanes + 7) // 8,)
        found = Array(address, dtype, 1, packed, None, not read_only, stream, capsule)
    if kind:
        require_known_gpu(*found.extent)
    return found


def _resolve(value: Any) -> Array:
    if is_tensor(value):
        return from_tensor(value)
    if hasattr(value, "_as_array"):
        own: Array = value._as_array()
        return own
    if (interface := getattr(value, "__cuda_array_interface__", None)) is not None:
        return _from_cuda_interface(value, interface)
    try:
        view = memoryview(value)
    except (TypeError, ValueError, BufferError):
        pass
    else:
        if type(value).__module__ in ("builtins", "array", "numpy"):
            quick_readers[type(value)] = _read_buffer
        return _from_buffer(view)
    if is_storage(value):
        return from_storage(value)
    # NumPy has no buffer and no DLPack for dates, nor for the types that ml_dtypes adds.
    if type(value).__module__ == "numpy" and hasattr(value, "__dlpack__"):
        return _from_interface(value, value.__array_interface__, None)
    if hasattr(value, "__dlpack__"):
        return _from_dlpack(value)
    raise ArgumentError(
        f"a {type(value).__name__} has no DLPack, CUDA array interface or buffer protocol"
    )


def resolve(value: object, role: str, writable: bool = False) -> Array:
    """Finds the memory behind `value`. `role` names the value in errors."""
    read = quick_readers.get(type(value))
    if read and (found := read(value)) and (not writable or found.writable):
        return found
    try:
        found = _resolve(value)
        if writable and not found.writable:
            raise ArgumentError("it is read-only")
    except Error as error:
        raise type(error)(f"cannot use {role}: {error}", error.code) from None
    except Exception as error:
        raise ArgumentError(f"cannot use {role}: {type(error).__name__}: {error}") from error
    return found


def resolve_contiguous(value: object, role: str, writable: bool = False) -> Array:
    """Like `resolve`, but takes only a contiguous array, for calls that count in bytes."""
    found = resolve(value, role, writable)
    if not found.contiguous:
        raise ArgumentError(
            f"cannot use {role}: it is not contiguous, and this call counts in bytes; give the "
            "array or storage that it is a view of"
        )
    return found


def resolve_numbers(numbers: Any, role: str, dtypes: tuple[str, ...]) -> Array:
    """Returns the integers in host memory. Arrays of one of `dtypes` are used in place."""
    is_buffer = quick_readers.get(type(numbers)) is _read_buffer
    if (
        is_buffer
        and (found := _read_buffer(numbers))
        and found.dtype in dtypes
        and found.contiguous
    ):
        return found
    if is_tensor(numbers):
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
    found = resolve_contiguous(numbers, role)
    # NumPy gives an empty list the type float64.
    if found.size and (found.dtype not in dtypes or _core.memory_of(found.address) != "host"):
        raise ArgumentError(
            f"{role} must be {' or '.join(dtypes)} in host memory, not {describe(found)}"
        )
    return found


def resolve_records(records: Any, role: str, columns: int) -> Array:
    """Takes rows of 64-bit integers, as an array or as a sequence of tuples."""
    if isinstance(records, list | tuple):
        if any(not hasattr(row, "__len__") or len(row) != columns for row in records):
            raise ArgumentError(f"each row of {role} must have {columns} numbers")
        records = [number for row in records for number in row]
    found = resolve_numbers(records, role, WIDE_INTEGERS)
    if math.prod(found.shape) % columns != 0 or found.shape[1:] not in ((), (columns,)):
        raise ArgumentError(f"{role} must have {columns} columns, not be {describe(found)}")
    return found


def unsigned(value: int, role: str) -> int:
    number = operator.index(value)
    if not 0 <= number < 2**64:
        raise ArgumentError(f"{role} is {number}, which is negative or too large", "out_of_range")
    return number
