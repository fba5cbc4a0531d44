"""A connection to another context."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from yonder import _core
from yonder._batches import Batch
from yonder._errors import ArgumentError
from yonder._memory import Closing
from yonder._operations import Future, Opening, Operation, wait_intervals
from yonder._regions import Descriptor, RemoteRegion, encode_name
from yonder._state_dicts import Plans
from yonder._tensors import version_raiser
from yonder._transfers import AT_ONCE, RunningTransfers, Succeeded, Transfer, options_for


@dataclass(frozen=True)
class Counters:
    """Of the transfers that this side started and that have ended. Times are in seconds."""

    by_route: dict[str, tuple[int, int]]
    """Transfers and bytes."""
    failed: int
    total_latency: float
    max_latency: float


class Peer(Closing):
    """Each end can open the other's regions. Closing it ends the connection."""

    def __init__(
        self, core: _core.Peer, running: RunningTransfers, connecting: Operation | None = None
    ) -> None:
        self._core = core
        self._move = core.move
        self._running = running
        self._connecting = connecting
        self._plans = Plans()

    def _connected_core(self) -> "_core.Peer":
        if self._connecting:
            self._connecting._wait(None)
        return self._core

    @property
    def address(self) -> str:
        return self._core.address()

    @property
    def provider(self) -> str:
        return self._connected_core().provider()

    @property
    def identity(self) -> int:
        """The other end's `Context.identity`, which is the same on every connection to it."""
        return self._connected_core().identity()

    def open(self, region: str | Descriptor) -> RemoteRegion:
        return self.open_async(region).wait()

    def open_async(self, region: str | Descriptor) -> Opening[RemoteRegion]:
        return Opening(
            self._core.open(
                region._core if isinstance(region, Descriptor) else encode_name(region)
            ),
            lambda core, opening: RemoteRegion(core, self._running, opening),
        )

    def open_all(self, regions: Iterable[str | Descriptor]) -> Sequence[RemoteRegion]:
        """Opens all of them in one round trip, or none. They are all names, or all descriptors."""
        return self.open_all_async(regions).wait()

    def open_all_async(self, regions: Iterable[str | Descriptor]) -> Future[Sequence[RemoteRegion]]:
        wanted: list[Any] = list(regions)
        if all(isinstance(region, Descriptor) for region in wanted):
            future = self._core.open_descriptors([region._core for region in wanted])
        else:
            future = self._core.open_names([encode_name(name) for name in wanted])
        return Future(future, lambda cores: [RemoteRegion(core, self._running) for core in cores])

    def regions(self) -> Sequence[Descriptor]:
        """The peer's named regions, sorted by name."""
        return self.regions_async().wait()

    def regions_async(self) -> Future[Sequence[Descriptor]]:
        return Future(self._core.list(), lambda cores: [Descriptor(core) for core in cores])

    def _start_batch(
        self,
        write: bool,
        batch: Batch,
        timeout: float | None,
        allow_fallback: bool,
        after: Any,
        notify: bytes | str | None,
    ) -> Transfer:
        with batch._lock:
            arrays = batch._arrays
            if not (write or arrays.writable):
                raise ArgumentError("cannot read into the batch: some of its memory is read-only")
            if arrays.storages:
                arrays.require_stored()
            if after is None and timeout is None and allow_fallback and notify is None:
                options = AT_ONCE
            else:
                options = options_for(arrays.streams, timeout, allow_fallback, after, notify)
            core, has_succeeded = self._move(write, batch._core, options)
        if arrays.storages and not write:
            arrays.note_change()
        return Succeeded(core) if has_succeeded else self._running.adopt(core, arrays)

    def _start_by_name(
        self, write: bool, what: Mapping[str, object], prefix: str, *options: Any
    ) -> Transfer:
        keys, values = tuple(what), list(what.values())
        if _core.holds_none(values):
            present = {key: value for key, value in what.items() if value is not None}
            keys, values = tuple(present), list(present.values())
        plan = self._plans.find(prefix, keys, self.open_all)
        if not (repeat := plan.repeat_for(values)):
            return self._start_batch(write, plan.batch_for(values), *options)
        core, _ = self._move(write, repeat.core, options_for(repeat.streams.now, *options))
        if not write:
            version_raiser()(values)
        return self._running.adopt(core, (repeat.storages, values))

    def read(
        self,
        into: Batch | Mapping[str, object],
        *,
        prefix: str = "",
        timeout: float | None = None,
        allow_fallback: bool = True,
        after: Any = True,
        notify: bytes | str | None = None,
    ) -> Transfer:
        """Moves a batch, or fills each tensor of a `state_dict` from the region `prefix + key`.

        If any is missing or has another dtype or shape, nothing moves, and the error names it.
        Entries that are None are left out. The regions stay open for the next call with these keys.
        """
        if isinstance(into, Batch):
            return self._start_batch(False, into, timeout, allow_fallback, after, notify)
        return self._start_by_name(False, into, prefix, timeout, allow_fallback, after, notify)

    def write(
        self,
        source: Batch | Mapping[str, object],
        *,
        prefix: str = "",
        timeout: float | None = None,
        allow_fallback: bool = True,
        after: Any = True,
        notify: bytes | str | None = None,
    ) -> Transfer:
        """The reverse of `read`."""
        if isinstance(source, Batch):
            return self._start_batch(True, source, timeout, allow_fallback, after, notify)
        return self._start_by_name(True, source, prefix, timeout, allow_fallback, after, notify)

    def notify(
        self, message: bytes | str, *, timeout: float | None = None, after: Any = None
    ) -> Transfer:
        """Sends a notification without data. They arrive in the order of the calls."""
        return self._start_batch(True, Batch(), timeout, True, after, message)

    @property
    def connected(self) -> bool:
        return self._core.connected()

    def wait_for_disconnect(self, patience: float | None = None) -> bool:
        return any(map(self._core.wait_for_disconnect, wait_intervals(patience)))

    def counters(self) -> Counters:
        return Counters(*self._core.counters())

    def metrics(self) -> str:
        """The other end's `Context.metrics`."""
        return self.metrics_async().wait()

    def metrics_async(self) -> Future[str]:
        return Future(self._core.metrics(), str)

    def close(self) -> None:
        self._core.disconnect()
        self._plans.clear()


@dataclass(frozen=True)
class Notification:
    sender: Peer
    message: bytes
