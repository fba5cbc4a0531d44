"""Turns addresses, which NIXL's callers give, into the regions and offsets that Yonder takes."""

import bisect
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy

from yonder.nixl._errors import nixlNotFoundError
from yonder.nixl._lists import nixl_mem_t, require_memory

_ADDRESS = operator.attrgetter("address")


@dataclass(frozen=True, eq=False)
class Range:
    """Registered memory, as metadata describes it."""

    kind: nixl_mem_t
    address: int
    size: int
    serial: int
    """Its agent counts this up, so a higher one was registered later."""
    descriptor: str
    """That of its region, in base64."""


class _Index(NamedTuple):
    starts: Any
    # Ranges may overlap. For each start, these describe the range so far that reaches furthest.
    ranges: list[Range]
    bases: Any
    ends: Any
    places: Any


class MemoryMap:
    """One agent's registered ranges. The lock of the agent that holds the map guards it."""

    def __init__(self, owner: str) -> None:
        self.ranges: dict[int, Range] = {}
        self._owner = owner
        self._indexes: dict[nixl_mem_t, _Index] = {}

    def add(self, added: Range) -> None:
        self.ranges[added.serial] = added
        self._indexes.pop(added.kind, None)

    def remove(self, serial: int) -> None:
        self._indexes.pop(self.ranges.pop(serial).kind, None)

    def _index(self, kind: nixl_mem_t) -> _Index:
        if kind not in self._indexes:
            ranges = [one for one in self.ranges.values() if one.kind == kind]
            if not ranges:
                raise nixlNotFoundError(f"{self._owner} has no {require_memory(kind).name} memory")
            ranges.sort(key=lambda one: (one.address, one.serial))
            starts = numpy.array([one.address for one in ranges], numpy.uint64)
            ends = starts + numpy.array([one.size for one in ranges], numpy.uint64)
            reach = numpy.maximum.accumulate(ends)
            places = numpy.maximum.accumulate(numpy.arange(len(ranges)) * (ends == reach))
            self._indexes[kind] = _Index(starts, ranges, starts[places], reach, places)
        return self._indexes[kind]

    def find(self, kind: nixl_mem_t, address: int, size: int) -> Range | None:
        """Returns the range that holds those bytes, if there are any and it has one."""
        if size == 0:
            return None
        index = self._index(kind)
        before = bisect.bisect(index.ranges, address, key=_ADDRESS) - 1
        found = index.ranges[index.places[before]]
        return found if before >= 0 and address + size <= found.address + found.size else None

    def locate(self, kind: nixl_mem_t, addresses: Any, sizes: Any) -> tuple[list[Range], Any, Any]:
        """Returns ranges, and for each descriptor its place among them and its offset there."""
        index = self._index(kind)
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
