"""Turns prepared lists with indices, or two plain lists, into a batch."""

import functools
import weakref
from collections.abc import Callable, MutableMapping
from dataclasses import dataclass
from typing import Any

import numpy

import yonder
from yonder.nixl._errors import nixlInvalidParamError, translated
from yonder.nixl._lists import DescriptorList
from yonder.nixl._memory_map import MemoryMap, Range, stretches
from yonder.nixl._remotes import Link, Remote
from yonder.nixl._shared import Shared
from yonder.nixl._sides import Side

# Below this many descriptors, NumPy's calls cost more than a loop does.
_MANY_DESCRIPTORS = 32

_Groups = dict[tuple[Range, Range], Any]
"""Maps a remote and a local range to their pieces, as rows of the two offsets and a size."""


@dataclass(eq=False)
class _Prepared:
    table: yonder.Table
    link: Link
    local_ranges: frozenset[Range]
    epoch: int = -1

    def let_go(self) -> None:
        self.table = yonder.Table()


_Tables = MutableMapping[Side, _Prepared]
"""A remote list's table for each local list that it has been used with."""


class nixl_prepped_dlist_handle:
    """A list from `nixl_agent.prep_xfer_dlist`, whose descriptors transfers pick by index."""

    def __init__(self, side: Side, remote: Remote | None) -> None:
        self._side: Side | None = side
        self._remote = remote
        self._tables: _Tables = weakref.WeakKeyDictionary()

    def __repr__(self) -> str:
        return f"nixl_prepped_dlist_handle({id(self):#x}, released={self._side is None})"

    def release(self) -> None:
        """Frees the prepared list. Transfers that were made from it stay usable."""
        self._side = self._remote = None
        self._tables.clear()


@dataclass(eq=False)
class Plan:
    """What a handle moves. Its batch is made once the regions that it needs are open."""

    remote: Remote
    link: Link
    local_ranges: frozenset[Range]
    batch: yonder.Batch | Callable[[], yonder.Batch]
    openings: list[yonder.Opening[yonder.RemoteRegion]]
    epoch: int = -1
    """While the agent has this epoch, the batch can start without a check."""
    _last_totals: tuple[int, int] | None = None

    def awaited(self) -> yonder.Opening[yonder.RemoteRegion] | None:
        while self.openings and self.openings[-1].done():
            self.openings.pop()
        return self.openings[-1] if self.openings else None

    def totals(self) -> tuple[int, int]:
        """Returns its bytes and its pieces, once the batch has been made."""
        return self._last_totals or (
            (0, 0) if callable(self.batch) else (self.batch.size, len(self.batch))
        )

    def let_go(self) -> None:
        self._last_totals, self.batch = self.totals(), yonder.Batch()


def plan_from_prepared(
    shared: Shared,
    local: nixl_prepped_dlist_handle,
    local_indices: Any,
    remote: nixl_prepped_dlist_handle,
    remote_indices: Any,
) -> Plan:
    """Call this under the agent's lock."""
    here, there, agent = local._side, remote._side, remote._remote
    if here is None or there is None:
        raise nixlInvalidParamError("a prepared list has been released")
    if local._remote is not None or agent is None:
        raise nixlInvalidParamError(
            "the local list is prepared for NIXL_INIT_AGENT, and the remote one for an agent's name"
        )
    if len(local_indices) == 0:
        raise nixlInvalidParamError("there are no indices")
    link = shared.remotes.link_to(agent)
    prepared = remote._tables.get(here)
    if prepared is None or prepared.link is not link:
        openings = [link.open(one) for one in there.ranges]
        if not all(opening.done() and not opening.error for opening in openings):
            indices = here.checked(local_indices), there.checked(remote_indices)
            _require_same_sizes(here.sizes_at(indices[0]), there.sizes_at(indices[1]))
            select = functools.partial(_select, shared, link, here, there, remote._tables, *indices)
            return Plan(agent, link, here.ranges, select, openings)
    try:
        batch = _select(shared, link, here, there, remote._tables, local_indices, remote_indices)
    except yonder.Error as error:
        raise translated(error) from error
    return Plan(agent, link, here.ranges, batch, [], shared.epoch)


def _select(
    shared: Shared, link: Link, here: Side, there: Side, tables: _Tables, ours: Any, theirs: Any
) -> yonder.Batch:
    """The regions must be open. The first call for two lists makes their table."""
    prepared = tables.get(here)
    if prepared is None or prepared.epoch != shared.epoch:
        shared.registry.require_registered(here.ranges)
    if prepared is None or prepared.link is not link:
        prepared = _Prepared(yonder.Table(), link, here.ranges)
        for one, entries in here.groups:
            prepared.table.add_local(shared.registry.pointer_to(one), **entries)
        for one, entries in there.groups:
            prepared.table.add_remote(link.open(one).wait(), **entries)
        tables[here] = prepared
        shared.holders.add(prepared)
    prepared.epoch = shared.epoch
    return prepared.table.select(there.in_table(theirs), here.in_table(ours))


def _require_same_sizes(local: Any, remote: Any) -> None:
    if len(local) != len(remote):
        raise nixlInvalidParamError(
            f"there are {len(local)} local and {len(remote)} remote entries"
        )
    if (differ := local != remote).any():
        first = differ.argmax()
        raise nixlInvalidParamError(
            f"pair {first} has {local[first]} bytes here, but {remote[first]} at the remote agent"
        )


def require_paired(local: DescriptorList, remote: DescriptorList) -> None:
    if local._numbers[1::3] != remote._numbers[1::3]:
        _require_same_sizes(local._rows()[:, 1], remote._rows()[:, 1])


def _group_few(
    here: MemoryMap, local: DescriptorList, there: MemoryMap, remote: DescriptorList
) -> _Groups | None:
    """Returns None where `_group_many` has to look closer."""
    ours, theirs = local._numbers, remote._numbers
    groups: _Groups = {}
    if len(ours) > 3 * _MANY_DESCRIPTORS:
        return None
    for our_address, their_address, size in zip(ours[::3], theirs[::3], ours[1::3], strict=True):
        near = here.find(local.getType(), our_address, size)
        far = there.find(remote.getType(), their_address, size)
        if near is None or far is None:
            return None
        piece = their_address - far.address, our_address - near.address, size
        groups.setdefault((far, near), []).append(piece)
    return groups


def _group_many(
    here: MemoryMap, local: DescriptorList, there: MemoryMap, remote: DescriptorList
) -> _Groups:
    ours, theirs = local._rows(), remote._rows()
    sizes = ours[:, 1]
    if not sizes.any():
        return {}
    near, our_places, our_offsets = here.locate(local.getType(), ours[:, 0], sizes)
    far, their_places, their_offsets = there.locate(remote.getType(), theirs[:, 0], sizes)
    pairs = their_places * len(near) + our_places
    order = pairs.argsort(kind="stable")
    order = order[sizes[order] > 0]
    pieces, pairs = numpy.stack((their_offsets, our_offsets, sizes), 1)[order], pairs[order]
    groups = {}
    for part in stretches(pairs[1:] != pairs[:-1]):
        their_place, our_place = divmod(int(pairs[part.start]), len(near))
        groups[far[their_place], near[our_place]] = pieces[part]
    return groups


def plan_from_lists(
    shared: Shared, local: DescriptorList, remote: DescriptorList, agent: Remote
) -> Plan:
    """Call this under the agent's lock, after `require_paired`."""
    sides = shared.registry.memory, local, agent.memory, remote
    groups = _group_few(*sides) or _group_many(*sides)
    link = shared.remotes.link_to(agent)
    openings = {far: link.open(far) for far, _ in groups}

    def gather() -> yonder.Batch:
        batch = yonder.Batch()
        for (far, near), pieces in groups.items():
            batch.add_pieces(openings[far].early(), shared.registry.pointer_to(near), pieces)
        return batch

    return Plan(agent, link, frozenset(near for _, near in groups), gather, [*openings.values()])
