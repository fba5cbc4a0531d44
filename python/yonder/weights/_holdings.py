"""The memory behind a state_dict."""

import logging
from collections.abc import Mapping

from yonder import _core
from yonder._arrays import resolve
from yonder._core import Array
from yonder._errors import ArgumentError
from yonder._local_arrays import LocalArrays
from yonder._state_dicts import fingerprint_of
from yonder._tensors import is_tensor, version_raiser
from yonder.weights._layout import Layout, Row
from yonder.weights._shards import Entries, Place

logger = logging.getLogger("yonder.weights")


def _identity(array: Array) -> tuple[object, ...]:
    return array.address, array.dtype, array.shape, array.strides


def _resolve_all(entries: Entries, writable: bool) -> list[Array]:
    pairs = zip(entries.places, entries.tensors, strict=True)
    return [resolve(tensor, repr(place[0]), writable) for place, tensor in pairs]


def _row_of(place: Place, array: Array, region: int) -> Row:
    name, full_shape, offset = place
    shape = array.shape
    if full_shape is None or offset is None:
        full_shape, offset = shape, (0,) * len(shape)
    elif not len(shape) == len(offset) == len(full_shape) or not all(
        0 <= start <= whole - count < 2**62
        for start, count, whole in zip(offset, shape, full_shape, strict=True)
    ):
        raise ArgumentError(
            f"the Shard of {name!r} has the shape {list(shape)}, which does not fit into "
            f"{list(full_shape)} at {list(offset)}"
        )
    first = array.address - array.extent[0]
    box = full_shape, offset, shape, array.strides
    return Row(name, array.dtype, array.item_size, region, first, *box)


class Holdings:
    """Keeps the tensors alive. Its rows are sorted by name, so equal models have equal layouts."""

    def __init__(self, entries: Entries, writable: bool, key: object) -> None:
        if strays := [name for name, *_ in entries.places if not isinstance(name, str)]:
            raise ArgumentError(f"a tensor's name is a str, not {strays[0]!r}")
        arrays = _resolve_all(entries, writable)
        order = sorted(range(len(arrays)), key=lambda row: entries.places[row][0])
        # A parameter can be given other memory later, and its detached view cannot.
        in_order = (entries.tensors[row] for row in order)
        self.tensors = [tensor.detach() if is_tensor(tensor) else tensor for tensor in in_order]
        self.arrays = [arrays[row] for row in order]
        regions: dict[object, int] = {}
        self.layout = Layout.of(
            [
                _row_of(entries.places[given], array, regions.setdefault(_identity(array), row))
                for row, (given, array) in enumerate(zip(order, self.arrays, strict=True))
            ]
        )
        self._key = key
        self._local = LocalArrays()
        for tensor, array in zip(self.tensors, self.arrays, strict=True):
            self._local.add(tensor, array)
        self._torch_tensors = list(filter(is_tensor, self.tensors))

    def synchronize(self) -> None:
        """Waits for the work on the tensors' streams."""
        for stream in filter(None, set(self._local.streams())):
            _core.synchronize(stream)

    def note_change(self) -> None:
        if self._torch_tensors:
            version_raiser()(self._torch_tensors)


class Describer:
    """Turns state_dicts into Holdings, and gives the same ones while the tensors stay in place."""

    def __init__(self, writable: bool) -> None:
        self.skipped: tuple[str, ...] = ()
        self.last: Holdings | None = None
        self._writable = writable

    def describe(self, state_dict: Mapping[str, object]) -> Holdings:
        entries = Entries(state_dict)
        memory = fingerprint_of(entries.tensors) or [
            _identity(array) for array in _resolve_all(entries, self._writable)
        ]
        key = entries.places, memory
        if not (self.last and self.last._key == key and self.last._local.is_stored()):
            self.last = Holdings(entries, self._writable, key)
        if entries.skipped and tuple(entries.skipped) != self.skipped:
            logger.warning("skipped what is not a tensor: %s", some_of(entries.skipped))
        self.skipped = tuple(entries.skipped)
        return self.last


def some_of(names: list[str]) -> str:
    listed = ", ".join(map(repr, names[:8]))
    return listed if len(names) <= 8 else f"{listed} and {len(names) - 8} more"
