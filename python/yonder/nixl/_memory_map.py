"""Turns addresses, which NIXL's callers give, into the regions and offsets that Yonder takes."""

import bisect
import collections
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy

from yonder.nixl._errors import nixlNotFoundError
from yonder.nixl._lists import nixl_mem_t, require_memory

_ADDRESS = operator.attrgetter("address")
_ORDER = operator.attrgetter("address", "serial")
# Indexing this many ranges takes about as long as looking one descriptor up without an index.
_RANGES_PER_LOOKUP = 8


@dataclass(frozen=True, eq=False)
class Range:
    """Registered memory, as metadata describes it."""

    kind: nixl_mem_t
    address: int
    size: int
    serial: int
    """Its agent counts this up, so a higher one was registered later."""
    descriptor: str
    """The descriptor of its region, in base64."""


class _Index(NamedTuple):
    starts: Any
    # Ranges may overlap. For each start, these describe the range so far that reaches furthest.
    ranges: list[Range]
    bases: Any
    ends: Any
    places: Any


def _index_of(ranges: list[Range]) -> _Index:
    starts = numpy.array([one.address for one in ranges], numpy.uint64)
    ends = starts + numpy.array([one.size for one in ranges], numpy.uint64)
    reach = numpy.maximum.accumulate(ends)
    places = numpy.maximum.accumulate(numpy.arange(len(ranges)) * (ends == reach))
    return _Index(starts, ranges, starts[places], reach, places)


class MemoryMap:
    """One agent's registered ranges. The lock of the agent that holds the map guards it."""

    def __init__(self, owner: str) -> None:
        self.ranges: dict[int, Range] = {}
        self._owner = owner
        self._sorted: dict[nixl_mem_t, list[Range]] = collections.defaultdict(list)
        self._indexes: dict[nixl_mem_t, _Index] = {}

    def add(self, added: Range) -> None:
        self.ranges[added.serial] = added
        bisect.insort(self._sorted[added.kind], added, key=_ORDER)
        self._indexes.pop(added.kind, None)

    def remove(self, serial: int) -> None:
        removed = self.ranges.pop(serial)
        ranges = self._sorted[removed.kind]
        del ranges[bisect.bisect_left(ranges, _ORDER(removed), key=_ORDER)]
        self._indexes.pop(removed.kind, None)

    def find(self, kind: nixl_mem_t, address: int, size: int) -> Range | None:
        """Returns the range that starts last before those bytes, if it holds them all.

        Where ranges overlap, `locate` may find one although this does not.
        """
        ranges = self._sorted[kind]
        if size > 0 and (count := bisect.bisect(ranges, address, key=_ADDRESS)):
            nearest = ranges[count - 1]
            return nearest if address + size <= nearest.address + nearest.size else None
        return None

    def _index_for(self, kind: nixl_mem_t, addresses: Any, sizes: Any) -> _Index:
        if kind not in self._indexes:
            ranges = self._sorted[kind]
            if not ranges:
                raise nixlNotFoundError(f"{self._owner} has no {require_memory(kind).name} memory")
            # Callers that register before each transfer must not pay for all ranges each time.
            if len(addresses) * _RANGES_PER_LOOKUP < len(ranges):
                wanted = zip(addresses.tolist(), sizes.tolist(), strict=True)
                found = {self.find(kind, *one) for one in wanted}
                if None not in found:
                    return _index_of(sorted(filter(None, found), key=_ORDER))
            self._indexes[kind] = _index_of(list(ranges))
        return self._indexes[kind]

    def locate(self, kind: nixl_mem_t, addresses: Any, sizes: Any) -> tuple[list[Range], Any, Any]:
        """Returns ranges, and for each descriptor its place among them and its offset there."""
        index = self._index_for(kind, addresses, sizes)
        before = numpy.maximum(index.starts.searchsorted(addresses, "right") - 1, 0)
        bases, ends = index.bases[before], index.ends[before]
        # An empty descriptor, such as that of an empty tensor, may have any address.
        addresses = numpy.where(sizes > 0, addresses, bases)
        outside = (addresses < bases) | (addresses > ends) | (sizes > ends - addresses)
        if outside.any():
            first = int(outside.argmax())
            raise nixlNotFoundError(
                f"descriptor {first}, {sizes[first]} bytes at {int(addresses[first]):#x}, is not "
                f"inside one {kind.name} range of {self._owner}"
            )
        return index.ranges, index.places[before], addresses - bases


def stretches(breaks: Any) -> Iterator[slice]:
    """Cuts a list before item `i + 1` wherever `breaks[i]` is true."""
    edges = [0, *(breaks.nonzero()[0] + 1).tolist(), len(breaks) + 1]
    return map(slice, edges, edges[1:])
