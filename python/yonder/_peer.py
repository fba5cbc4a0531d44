"""A connection to another context."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from yonder import _core
from yonder._arrays import Stream, resolve
from yonder._errors import ArgumentError
from yonder._memory import Closing
from yonder._operations import Future, Opening, Operation, wait_intervals
from yonder._regions import Batch, Descriptor, RemoteRegion, encode_name
from yonder._transfers import RunningTransfers, Transfer, options_for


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
        self._running = running
        self._connecting = connecting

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

    def _batch_of(self, arrays: Mapping[str, object], prefix: str) -> Batch:
        batch = Batch()
        streams: dict[Any, Stream] = {}
        remotes = self.open_all([prefix + key for key in arrays])
        for (key, local), remote in zip(arrays.items(), remotes, strict=True):
            array = resolve(local, repr(key), streams=streams)
            remote.descriptor._require_like(array)
            batch._add(batch._core.add, remote, local, array, 0, array.extent)
        return batch

    def _start(
        self, write: bool, what: Batch | Mapping[str, object], prefix: str, *options: Any
    ) -> Transfer:
        batch = what if isinstance(what, Batch) else self._batch_of(what, prefix)
        arrays = [array for _, array in batch._arrays]
        if not write and not all(array.writable for array in arrays):
            raise ArgumentError("cannot read into the batch: some of its memory is read-only")
        streams = batch._streams() if batch is what else [array.stream for array in arrays]
        return self._running.adopt(
            self._core.move(write, batch._core, options_for(streams, *options)), arrays
        )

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
        """
        return self._start(False, into, prefix, timeout, allow_fallback, after, notify)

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
        return self._start(True, source, prefix, timeout, allow_fallback, after, notify)

    def notify(
        self, message: bytes | str, *, timeout: float | None = None, after: Any = None
    ) -> Transfer:
        """Sends a notification without data. They arrive in the order of the calls."""
        return self._start(True, Batch(), "", timeout, True, after, message)

    @property
    def connected(self) -> bool:
        return self._core.connected()

    def wait_for_disconnect(self, patience: float | None = None) -> bool:
        return any(map(self._core.wait_for_disconnect, wait_intervals(patience)))

    def counters(self) -> Counters:
        return Counters(*self._core.counters())

    def close(self) -> None:
        self._core.disconnect()


@dataclass(frozen=True)
class Notification:
    sender: Peer
    message: bytes
