"""Remembers the plans for reading from some sources."""

from yonder._context import Context
from yonder.weights._catalog import Catalog
from yonder.weights._deadline import Deadline
from yonder.weights._holdings import Holdings
from yonder.weights._layout import Layout
from yonder.weights._links import Links
from yonder.weights._mover import Mover
from yonder.weights._plan import Plan

_MOST_PLANNED_SHARDS = 1 << 17


class Route:
    """A plan is valid until a layout changes, and a mover until a tensor changes its address."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.links = Links(context)
        self._catalog: tuple[list[str], Catalog] | None = None
        self._plans: dict[tuple[str, int | None], Plan] = {}
        self._planned_shards = 0
        self._mover: tuple[object, Mover] | None = None

    def catalog(self) -> Catalog:
        """Call this, `plan` and `mover` only while the links are leased."""
        links = self.links.all
        digests = [link.digest for link in links]
        if not self._catalog or self._catalog[0] != digests:
            layouts = [link.layout for link in links]
            self._catalog = digests, Catalog(layouts, [link.address for link in links])
            self._plans, self._planned_shards = {}, 0
        return self._catalog[1]

    def plan(self, wanted: Layout, wave_bytes: int | None) -> Plan:
        catalog, key = self.catalog(), (wanted.digest, wave_bytes)
        if key not in self._plans:
            if self._planned_shards > _MOST_PLANNED_SHARDS:
                self._plans, self._planned_shards = {}, 0
            self._plans[key] = Plan(catalog, wanted, wave_bytes)
            self._planned_shards += len(wanted.names)
        return self._plans[key]

    def mover(self, holdings: Holdings, wave_bytes: int | None, deadline: Deadline) -> Mover:
        plan, links = self.plan(holdings.layout, wave_bytes), self.links.all
        key = plan, holdings, [(link.peer, link.grant["exposure"]) for link in links]
        if not self._mover or self._mover[0] != key:
            self.forget_memory()  # This frees the old scratch memory before the new is allocated.
            self._mover = key, Mover(self._context, plan, holdings, links, deadline)
        return self._mover[1]

    def forget_memory(self) -> None:
        self._mover = None

    def close(self) -> None:
        self.links.close()
        self.forget_memory()
