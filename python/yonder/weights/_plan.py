"""Decides which source gives which box of a reader's shards, and when. It does no I/O."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy

from yonder._errors import ArgumentError, NotFoundError
from yonder.weights._catalog import Catalog
from yonder.weights._layout import Layout

CONVERTED_WAVE_BYTES = 32 << 20
"""This counts the destination's bytes. A source's items are at most twice as large."""

_ALIGNMENT = 16
_MOST_CELLS = 1 << 24
_LEAST_SHARE_BYTES = 64 << 10
_SHARES = 64


class Slab(NamedTuple):
    """A box of one of the reader's shards, small enough for a wave."""

    row: int
    start: Sequence[int]
    shape: Sequence[int]
    wave: int
    dtype: str
    """The type in which it arrives, before any conversion."""
    item_size: int
    scratch: int | None
    """Where it waits in scratch memory, if it has to be converted."""


def _cut(shape: Sequence[int], most_items: int) -> Iterator[tuple[list[int], list[int]]]:
    """Yields the starts and shapes of boxes of at most that many items, in row-major order."""
    if not math.prod(shape):
        return
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= most_items)
    inner = shape[axis + 1 :]
    step = most_items // math.prod(inner)
    for *outer, start in itertools.product(*map(range, shape[:axis]), range(0, shape[axis], step)):
        count = min(step, shape[axis] - start)
        yield [*outer, start, *[0] * len(inner)], [*[1] * axis, count, *inner]


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


class _Chooser:
    """Covers boxes with shards. Of several replicas, it takes the source that has given least."""

    def __init__(self, catalog: Catalog, share_bytes: int) -> None:
        self._catalog, self._share_bytes = catalog, share_bytes
        self._ends = catalog.shards.offset + catalog.shards.shape
        # Fractions of a byte break ties, and differently for each reader.
        self._load = numpy.random.default_rng().random(len(catalog.sources))

    def pieces(self, rows: Any, low: Any, shape: Sequence[int]) -> Iterator[tuple[Any, Any, Any]]:
        """Yields arrays of shards, starts and shapes that fill a box of one tensor."""
        item_size = int(self._catalog.shards.item_size[rows[0]])
        *whole, has_replicas = self._cover(rows, low, low + shape)
        parts: Any = [whole]
        if has_replicas and math.prod(shape) * item_size > self._share_bytes:
            parts = (
                self._cover(rows, low + start, low + start + part)[:3]
                for start, part in _cut(shape, max(self._share_bytes // item_size, 1))
            )
        for chosen, starts, shapes in parts:
            sources = self._catalog.source[chosen]
            self._load += numpy.bincount(sources, shapes.prod(1) * item_size, len(self._load))
            yield chosen, starts, shapes

    def _cover(self, rows: Any, low: Any, high: Any) -> tuple[Any, Any, Any, bool]:
        """The shards' edges cut the box into a grid, whose cells each shard has whole or not."""
        shards, axes = self._catalog.shards, len(low)
        starts = numpy.maximum(shards.offset[rows, :axes], low)
        ends = numpy.minimum(self._ends[rows, :axes], high)
        meets = (starts < ends).all(1)
        rows, starts, ends = rows[meets], starts[meets].T, ends[meets].T
        edges = numpy.column_stack((starts, ends, low, high))
        cuts = [numpy.unique(along) for along in edges]
        grid = [len(along) - 1 for along in cuts]
        firsts = numpy.array(list(map(numpy.searchsorted, cuts, starts)))
        spans = numpy.array(list(map(numpy.searchsorted, cuts, ends))) - firsts
        counts = spans.prod(0)
        if counts.sum() > _MOST_CELLS:
            raise ArgumentError(
                f"the shards cut it into more than {_MOST_CELLS:,} pieces", "limit_exceeded"
            )
        holders = numpy.repeat(numpy.arange(len(rows)), counts)
        rest, cells = numpy.arange(len(holders)), 0
        for axis in range(axes):
            # Consecutive numbers reach each cell of a shard once, wherever they begin.
            rest, index = numpy.divmod(rest, spans[axis, holders])
            cells = cells * grid[axis] + firsts[axis, holders] + index
        order = numpy.lexsort((self._load[self._catalog.source[rows[holders]]], cells))
        covered, best = numpy.unique(numpy.take(cells, order), return_index=True)

        def corners(numbers: Any, step: int) -> Any:
            indices = numpy.unravel_index(numbers, grid)
            return numpy.array([cuts[axis][indices[axis] + step] for axis in range(axes)]).T

        if len(covered) < math.prod(grid):
            gap = numpy.count_nonzero(covered == numpy.arange(len(covered)))
            ranges = map("{}:{}".format, corners(gap, 0), corners(gap, 1))
            raise NotFoundError(f"no publisher has [{', '.join(ranges)}]", "not_found")
        lows = corners(covered, 0)
        return rows[holders[order[best]]], lows, corners(covered, 1) - lows, len(order) > len(best)


class Plan:
    """Slabs move in waves. Readers with the same layout and `wave_bytes` have the same waves.

    The other attributes are arrays with a row for each piece, which is the part of a slab that one
    shard gives.
    """

    def __init__(self, catalog: Catalog, wanted: Layout, wave_bytes: int | None) -> None:
        shards, matches = catalog.shards, catalog.match(wanted)
        wave_bytes = wave_bytes or 1 << 62
        if any(shards.dtypes[rows[0]] != wanted.dtypes[row] for row, rows in matches):
            wave_bytes = min(wave_bytes, CONVERTED_WAVE_BYTES)
        self.slabs: list[Slab] = []
        self.wave_ends: list[int] = []
        """The destination's bytes that are in place after each wave."""
        self.scratch_bytes = 0

        chooser = _Chooser(catalog, max(wanted.size // _SHARES, _LEAST_SHARE_BYTES))
        found: list[tuple[int, Any, Any, Any]] = []
        room = scratch = done = 0
        for row, rows in matches:
            dtype, item_size = shards.dtypes[rows[0]], int(shards.item_size[rows[0]])
            own_size, axes = int(wanted.item_size[row]), max(wanted.axes[row], 1)
            most_items = max(wave_bytes // own_size, 1)
            for start, shape in _cut(wanted.shape[row, :axes].tolist(), most_items):
                size = math.prod(shape) * own_size
                if _aligned(size) > room:
                    self.wave_ends.append(0)
                    room, scratch = wave_bytes, 0
                room -= _aligned(size)
                self.wave_ends[-1] = done = done + size
                place = None if dtype == wanted.dtypes[row] else scratch
                if place is not None:
                    scratch += _aligned(math.prod(shape) * item_size)
                    self.scratch_bytes = max(self.scratch_bytes, scratch)
                try:
                    pieces = chooser.pieces(rows, wanted.offset[row, :axes] + start, shape)
                    found += [(len(self.slabs), *piece) for piece in pieces]
                except (ArgumentError, NotFoundError) as error:
                    message = f"cannot fill {wanted.names[row]!r}: {error}"
                    raise type(error)(message, error.code) from None
                wave = len(self.wave_ends) - 1
                self.slabs.append(Slab(row, start, shape, wave, dtype, item_size, place))
        self._tabulate(catalog, wanted, found)

    def _tabulate(
        self, catalog: Catalog, wanted: Layout, found: list[tuple[int, Any, Any, Any]]
    ) -> None:
        shards, axes = catalog.shards, min(catalog.shards.most_axes, wanted.most_axes)
        count = sum(len(rows) for _, rows, _, _ in found)
        self.slab, chosen = numpy.zeros((2, count), "int64")
        self.start = numpy.zeros((count, axes), "int64")
        """Its first index in the full tensor."""
        self.shape = numpy.ones((count, axes), "int64")
        end = 0
        for slab, rows, starts, shapes in found:
            these, end = slice(end, end + len(rows)), end + len(rows)
            self.slab[these], chosen[these] = slab, rows
            self.start[these, : starts.shape[1]] = starts
            self.shape[these, : shapes.shape[1]] = shapes
        self.source, self.region = catalog.source[chosen], shards.region[chosen]
        self.strides = shards.strides[chosen, :axes]
        inside = self.start - shards.offset[chosen, :axes]
        self.offset = shards.first[chosen] + (inside * self.strides).sum(1)
