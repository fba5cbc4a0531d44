"""What a region says of its array, and slices of that array."""

import math
import operator
import re
import sys
from typing import Any

from yonder._arrays import describe
from yonder._core import Array
from yonder._errors import ArgumentError, BadIndexError

_METADATA_BYTES = 1024
# Release 0.1 takes the strides for a part of the dtype, and so refuses to read such a region as if
# it were contiguous.
_HEADER = re.compile(
    rb"(?P<dtype>\w+?)(?:_strides(?P<strides>(?:_n?\d+)+))?\[(?P<shape>(?:\d+(?:,\d+)*)?)\]"
    rb"(?P<quantization> quantization=\w+)?(?:\n|\Z)"
)


def encode_metadata(array: Array, own: bytes | str | None, role: str) -> bytes:
    """Returns a line that describes the array, and then the user's own bytes."""
    header = describe(array)
    if not array.contiguous:
        strides = "_".join(map(str, array.strides)).replace("-", "n")
        header = header.replace("[", f"_strides_{strides}[", 1)
    if own is None:
        return header.encode()
    try:
        tail = own.encode() if isinstance(own, str) else bytes(memoryview(own))
    except TypeError:
        raise ArgumentError(f"the metadata of {role} is {own!r}, not bytes or str") from None
    if len(tail) > (room := _METADATA_BYTES - len(header) - 1):
        raise ArgumentError(
            f"the metadata of {role} has {len(tail)} bytes, and there is room for {room}",
            "limit_exceeded",
        )
    return header.encode() + (b"\n" + tail if tail else b"")


def decode_metadata(metadata: bytes, size: int) -> tuple[Array | None, bytes]:
    """Returns the array in a region of that size, if it describes one, and the user's bytes."""
    if not (header := _HEADER.match(metadata)):
        return None, metadata
    dtype = sys.intern((header["dtype"] + (header["quantization"] or b"")).decode())
    shape = [int(count) for count in header["shape"].split(b",") if count]
    strides, first, item_size = None, 0, size // max(math.prod(shape), 1)
    if header["strides"]:
        strides = [int(stride) for stride in header["strides"].replace(b"n", b"-").split(b"_")[1:]]
        reaches = [stride * (count - 1) for stride, count in zip(strides, shape, strict=False)]
        first = -sum(reach for reach in reaches if reach < 0)
        item_size = size - sum(abs(reach) for reach in reaches)
    try:
        array = Array(first, dtype, item_size, shape, strides, True, None, None)
    except (ArgumentError, TypeError):
        return None, metadata
    return (array, metadata[header.end() :]) if array.extent == (0, size) else (None, metadata)


def _spelt_out(key: Any, axes: int) -> list[Any]:
    """Returns an index with an entry for each axis, and None where it adds one."""
    parts = list(key) if isinstance(key, tuple) else [key]
    gaps = [place for place, part in enumerate(parts) if part is Ellipsis]
    used = sum(part is not None for part in parts) - len(gaps)
    if used > axes or len(gaps) > 1:
        raise BadIndexError(f"the index {key!r} has too many parts for {axes} axes")
    place = gaps[0] if gaps else len(parts)
    parts[place : place + 1] = [slice(None)] * (axes - used)
    return parts


def _kept_by(part: Any, count: int) -> range | int:
    try:
        if isinstance(part, slice):
            return range(count)[part]
        if isinstance(part, bool) or getattr(part, "ndim", 0) > 0:
            raise TypeError("it is a mask or an array")
        return range(count)[operator.index(part)]
    except IndexError:
        raise BadIndexError(
            f"the index {part} is outside an axis of {count}", "out_of_range"
        ) from None
    except (TypeError, ValueError) as error:
        raise BadIndexError(
            f"cannot index a region with {part!r} ({error}); use integers, slices, ... and None, "
            "or pick rows with Batch.add_pages or a Table"
        ) from None


def sliced(array: Array, key: Any) -> Array:
    """Indexes as NumPy's basic indexing does."""
    first, shape, strides = array.address, [], []
    axes = iter(zip(array.shape, array.strides, strict=True))
    for part in _spelt_out(key, len(array.shape)):
        count, stride = (1, 0) if part is None else next(axes)
        kept = range(1) if part is None else _kept_by(part, count)
        if isinstance(kept, int):
            first += kept * stride
        else:
            first += kept[0] * stride if kept else 0
            shape.append(len(kept))
            strides.append(stride * kept.step if len(kept) > 1 else stride)
    return Array(first, array.dtype, array.item_size, shape, strides, True, None, None)
