"""What one process holds, as columns of numbers, because a plan may look at 256,000 shards."""

import functools
import hashlib
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy

from yonder._errors import PeerError

_FORMAT = 1
_FIXED_COLUMNS = 4
_PADDING = (1, 0, 1, 0)
"""Further axes of one item make all boxes equally long: a full shape, offset, shape and stride."""


class Row(NamedTuple):
    name: str
    dtype: str
    item_size: int
    region: int
    """The number of the region that holds it, which tied weights share."""
    first: int
    """The offset in the region of the item whose indices are all 0."""
    full_shape: Sequence[int]
    offset: Sequence[int]
    shape: Sequence[int]
    strides: Sequence[int]


class Layout:
    """A table of shards. It has no addresses, so it stays the same when the tensors move."""

    def __init__(self, names: list[str], dtypes: list[str], numbers: Any) -> None:
        self.names, self.dtypes, self._numbers = names, dtypes, numbers
        self.axes, self.item_size, self.region, self.first = numbers[:, :_FIXED_COLUMNS].T
        self.most_axes = (numbers.shape[1] - _FIXED_COLUMNS) // len(_PADDING)
        boxes = numbers[:, _FIXED_COLUMNS:].reshape(len(names), self.most_axes, len(_PADDING))
        self.full_shape, self.offset, self.shape, self.strides = boxes.transpose(2, 0, 1)

    @staticmethod
    def of(rows: Sequence[Row]) -> "Layout":
        most_axes = max([1, *(len(row.shape) for row in rows)])
        numbers: list[int] = []
        for row in rows:
            numbers += len(row.shape), row.item_size, row.region, row.first
            for axis in zip(row.full_shape, row.offset, row.shape, row.strides, strict=True):
                numbers += axis
            numbers += _PADDING * (most_axes - len(row.shape))
        table = numpy.array(numbers, "<i8").reshape(-1, _columns_for(most_axes))
        return Layout([row.name for row in rows], [row.dtype for row in rows], table)

    @staticmethod
    def joined(layouts: Sequence["Layout"]) -> "Layout":
        most_axes = max(layout.most_axes for layout in layouts)
        names = [name for layout in layouts for name in layout.names]
        numbers = numpy.empty((len(names), _columns_for(most_axes)), "<i8")
        numbers[:, _FIXED_COLUMNS:] = _PADDING * most_axes
        start = 0
        for layout in layouts:
            rows, columns = layout._numbers.shape
            numbers[start : start + rows, :columns] = layout._numbers
            start += rows
        return Layout(names, [dtype for layout in layouts for dtype in layout.dtypes], numbers)

    def to_bytes(self) -> bytes:
        header = {"format": _FORMAT, "axes": self.most_axes}
        line = json.dumps({**header, "names": self.names, "dtypes": self.dtypes}).encode()
        return b"".join((line, b"\n", self._numbers.tobytes()))

    @staticmethod
    def from_bytes(encoded: bytes | bytearray) -> "Layout":
        line, _, numbers = encoded.partition(b"\n")
        try:
            header = json.loads(line)
            if header["format"] != _FORMAT:
                raise ValueError(f"it has the format {header['format']!r}, not {_FORMAT}")
            names, columns = header["names"], _columns_for(header["axes"])
            table = numpy.frombuffer(numbers, "<i8").reshape(len(names), columns)
            return Layout(names, header["dtypes"], table)
        except (ValueError, KeyError, TypeError) as error:
            raise PeerError(f"cannot read its layout: {error}", "incompatible_peer") from None

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.blake2b(self.to_bytes(), digest_size=16).hexdigest()

    @functools.cached_property
    def tied(self) -> list[list[int]]:
        """The rows, in groups that are the same box in the same memory."""
        groups: dict[tuple[int, ...], list[int]] = {}
        keys = numpy.column_stack((self.region, self.full_shape, self.offset)).tolist()
        for row, key in enumerate(keys):
            groups.setdefault(tuple(key), []).append(row)
        return list(groups.values())

    @functools.cached_property
    def size(self) -> int:
        """The bytes of the shards, with tied ones counted once."""
        rows = [group[0] for group in self.tied]
        return int((self.shape[rows].prod(1) * self.item_size[rows]).sum())

    def full_shape_of(self, row: int) -> tuple[int, ...]:
        return tuple(self.full_shape[row, : self.axes[row]].tolist())


def _columns_for(axes: int) -> int:
    return _FIXED_COLUMNS + len(_PADDING) * axes
