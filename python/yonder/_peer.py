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
    """Totals of the transfers that this side has started and that have ended."""

    by_route: dict[str, tuple[int, int]]
    """For each route, such as "direct", the number of successful transfers and their bytes."""
    failed: int
    """The number of failed transfers, including those that timed out or were cancelled."""
    total_latency: float
    """The sum of the successful transfers' times from start to end, in seconds."""
    max_latency: float
    """The longest time that a successful transfer took, in seconds."""


class Peer(Closing):
    """A connection to another context, from `Context.connect` or `Context.accept`.

    Each end can open the other end's regions.
    """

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
        """The other end's "HOST:PORT"."""
        return self._core.address()

    @property
    def provider(self) -> str:
        """The libfabric provider that both ends agreed on, such as "verbs" or "tcp"."""
        return self._connected_core().provider()

    @property
    def identity(self) -> int:
        """The other end's `Context.identity`. Every connection to that context has the same."""
        return self._connected_core().identity()

    def open(self, region: str | Descriptor) -> RemoteRegion:
        """Opens one of the peer's regions by its name or descriptor, and waits for the answer.

        Raises `NotFoundError` if the peer exposes no such region.
        """
        return self.open_async(region).wait()

    def open_async(self, region: str | Descriptor) -> Opening[RemoteRegion]:
        """Like `open`, but returns at once. It works on a peer that is still connecting."""
        return Opening(
            self._core.open(
                region._core if isinstance(region, Descriptor) else encode_name(region)
            ),
            lambda core, opening: RemoteRegion(core, self._running, opening),
        )

    def open_all(self, regions: Iterable[str | Descriptor]) -> Sequence[RemoteRegion]:
        """Opens several regions, and returns them in the same order. If it raises, it opens none.

        Give either only names or only descriptors. It takes one round trip for each 2,048 regions.
        """
        return self.open_all_async(regions).wait()

    def open_all_async(self, regions: Iterable[str | Descriptor]) -> Future[Sequence[RemoteRegion]]:
        """Like `open_all`, but returns at once."""
        wanted: list[Any] = list(regions)
        if all(isinstance(region, Descriptor) for region in wanted):
            future = self._core.open_descriptors([region._core for region in wanted])
        else:
            future = self._core.open_names([encode_name(name) for name in wanted])
        return Future(future, lambda cores: [RemoteRegion(core, self._running) for core in cores])

    def regions(self) -> Sequence[Descriptor]:
        """Asks the peer for the descriptors of its named regions, which come sorted by name."""
        return self.regions_async().wait()

    def regions_async(self) -> Future[Sequence[Descriptor]]:
        """Like `regions`, but returns at once."""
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
        """Starts to read a `Batch`, or a mapping of arrays such as a `state_dict`, from the peer.

        Each array of a mapping is filled from the region named `prefix + key`. If a region is
        missing or has another dtype or shape, nothing moves, and the error names that region.
        Entries that are None are left out. The regions stay open for the next call with the same
        keys. The other arguments are as for `RemoteRegion.read`.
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
        """Starts to write a `Batch` or a mapping of arrays to the peer, under `read`'s rules."""
        if isinstance(source, Batch):
            return self._start_batch(True, source, timeout, allow_fallback, after, notify)
        return self._start_by_name(True, source, prefix, timeout, allow_fallback, after, notify)

    def notify(
        self, message: bytes | str, *, timeout: float | None = None, after: Any = None
    ) -> Transfer:
        """Starts to send a notification of up to 1 MiB, without a read or a write.

        The result is done once the peer has queued the message. Notifications from this call arrive
        in the order of the calls. If `after` is a GPU stream, the message is sent once that
        stream's present work has finished.
        """
        return self._start_batch(True, Batch(), timeout, True, after, message)

    @property
    def connected(self) -> bool:
        """False while the peer is still connecting, and once the connection has ended."""
        return self._core.connected()

    def wait_for_disconnect(self, patience: float | None = None) -> bool:
        """Waits at most `patience` for the connection to end, and returns whether it has ended."""
        return any(map(self._core.wait_for_disconnect, wait_intervals(patience)))

    def counters(self) -> Counters:
        """Returns the totals of the transfers that this side has started on this connection."""
        return Counters(*self._core.counters())

    def metrics(self) -> str:
        """Asks the other end for its `Context.metrics`, and waits for the answer."""
        return self.metrics_async().wait()

    def metrics_async(self) -> Future[str]:
        """Like `metrics`, but returns at once."""
        return Future(self._core.metrics(), str)

    def close(self) -> None:
        """Ends the connection now. Its transfers, in both directions, fail."""
        self._core.disconnect()
        self._plans.clear()


@dataclass(frozen=True)
class Notification:
    """A message that a peer sent with `Peer.notify`, or with a transfer's `notify` argument."""

    sender: Peer
    """The peer that sent it. This object does not keep the connection open."""
    message: bytes
    """The bytes that were sent. A str arrives as its UTF-8 encoding."""
