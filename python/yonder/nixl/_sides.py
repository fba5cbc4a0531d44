"""One side of a prepared transfer."""

from typing import Any

import numpy

from yonder.nixl._errors import nixlInvalidParamError, nixlNotFoundError
from yonder.nixl._lists import Rows, nixl_mem_t
from yonder.nixl._memory_map import MemoryMap, Range, stretches

MOST_ENTRIES = 2**31 - 1
# A group of a table costs about as much as this many entries that are listed one by one.
_ENTRIES_PER_GROUP = 16
_FEW_GROUPS = 64


class Side:
    """A prepared list, as the arguments with which a `yonder.Table` takes it."""

    def __init__(self, memory: MemoryMap, kind: nixl_mem_t, rows: Rows) -> None:
        """`rows` has three columns, or five if each is a strided run."""
        if len(rows) == 0:
            raise nixlNotFoundError("the list has no descriptors")
        self.groups: list[tuple[Range, dict[str, Any]]] = []
        self._table_indices: Any = None
        self._sizes = rows[:, 1].copy()
        self._run_ends: Any = None
        if rows.shape[1] == 5:
            self._add_runs(memory, kind, rows)
        else:
            self._add_entries(memory, kind, rows[:, 0], self._sizes)
        self.ranges = frozenset(found for found, _ in self.groups)

    def _add_runs(self, memory: MemoryMap, kind: nixl_mem_t, rows: Rows) -> None:
        addresses, sizes, _, strides, counts = rows.T
        if (wrong := (sizes == 0) | (strides < sizes) | (counts == 0)).any():
            raise nixlNotFoundError(f"run {wrong.argmax()} is empty, or its blocks overlap")
        total = sum(counts.tolist())
        if total > MOST_ENTRIES:
            raise nixlInvalidParamError(f"a list has at most {MOST_ENTRIES} blocks, not {total}")
        # This keeps the spans from overflowing, and such runs lie outside any range.
        strides = numpy.minimum(strides, numpy.uint64(2**63) // counts)
        ranges, places, offsets = memory.locate(kind, addresses, (counts - 1) * strides + sizes)
        repeats = counts.astype(numpy.int64)
        self._run_ends = repeats.cumsum()
        if _are_few(len(rows), total):
            columns = (column.tolist() for column in (places, offsets, sizes, strides, counts))
            for place, offset, size, stride, count in zip(*columns, strict=True):
                run = {"offset": offset, "size": size, "stride": stride, "count": count}
                self.groups.append((ranges[place], run))
            return
        steps = numpy.arange(total) - (self._run_ends - repeats).repeat(repeats)
        blocks = addresses.repeat(repeats) + steps.astype(numpy.uint64) * strides.repeat(repeats)
        self._add_entries(memory, kind, blocks, sizes.repeat(repeats))

    def _add_entries(self, memory: MemoryMap, kind: nixl_mem_t, addresses: Any, sizes: Any) -> None:
        ranges, places, offsets = memory.locate(kind, addresses, sizes)
        entries = numpy.stack((offsets, sizes), 1)
        # The table keeps a group with one size and one stride as a mere formula.
        breaks = (places[1:] != places[:-1]) | (sizes[1:] != sizes[:-1])
        breaks |= offsets[1:] < offsets[:-1]
        if not _are_few(numpy.count_nonzero(breaks), len(entries)):
            order = numpy.lexsort((offsets, places))
            entries, places = entries[order], places[order]
            breaks = places[1:] != places[:-1]
            self._table_indices = order.argsort().astype(numpy.int32)
        for part in stretches(breaks):
            self.groups.append((ranges[places[part.start]], {"entries": entries[part]}))

    def checked(self, indices: Any) -> Any:
        """Returns a checked copy of the indices, for when the table cannot check them itself."""
        found = numpy.array(indices.cpu() if hasattr(indices, "cpu") else indices).reshape(-1)
        if found.dtype.kind not in "iu":
            raise nixlInvalidParamError(f"indices are integers, not {found.dtype}")
        count = len(self._sizes) if self._run_ends is None else int(self._run_ends[-1])
        if (outside := (found < 0) | (found >= count)).any():
            raise nixlInvalidParamError(
                f"the index {found[outside.argmax()]} is outside the list of {count} entries"
            )
        return found.astype(numpy.int32, copy=False)

    def sizes_at(self, checked: Any) -> Any:
        rows = checked if self._run_ends is None else self._run_ends.searchsorted(checked, "right")
        return self._sizes[rows]

    def in_table(self, indices: Any) -> Any:
        """Returns the table's indices for the caller's."""
        return (
            indices if self._table_indices is None else self._table_indices[self.checked(indices)]
        )


def _are_few(groups: int, entries: int) -> bool:
    return groups <= max(_FEW_GROUPS, entries // _ENTRIES_PER_GROUP)
