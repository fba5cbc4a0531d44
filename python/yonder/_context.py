"""The context, from which every other object comes."""

import asyncio
import atexit
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from yonder import _core
from yonder._arrays import resolve, unsigned
from yonder._errors import ArgumentError, DeadlineError
from yonder._layouts import encode_metadata
from yonder._log import LogForwarder
from yonder._memory import Buffer, Closing, Registration
from yonder._operations import Opening, wait_intervals
from yonder._peer import Counters, Notification, Peer
from yonder._regions import Region, Regions, close_all, encode_name
from yonder._streams import parse_memory
from yonder._transfers import RunningTransfers

Access = Literal["read", "write", "read_write"]
_RIGHTS = {"read": 1, "write": 2, "read_write": 3}

_open_contexts: "set[Context]" = set()


@atexit.register
def _close_contexts() -> None:
    """A context's threads must not run callbacks, or touch arrays, while the interpreter ends."""
    for context in list(_open_contexts):
        context.close()


def _create(options: dict[str, Any], log: LogForwarder | None) -> _core.Context:
    try:
        return _core.Context(options, log.queue if log else None)
    except RuntimeError as error:
        given = {
            name: value for name, value in options.items() if value is not None and name != "token"
        }
        raise ArgumentError(f"an option has the wrong type or sign: {given}") from error


class Context(Closing):
    """One instance of Yonder, which exposes arrays and connects to peers.

    A context serves its peers on threads of its own until it is closed, which happens at exit at
    the latest. To accept connections, give `listen` as "HOST:PORT"; port 0 picks a free port.
    docs/configuration.md describes the other options, and their environment variables.

    `logger` receives Yonder's log in place of standard error. Its level at this call takes the
    place of YONDER_LOG.
    """

    def __init__(
        self,
        listen: str | None = None,
        *,
        provider: str | None = None,
        nics: Sequence[str] | None = None,
        token: str | None = None,
        insecure: bool | None = None,
        local: bool | None = None,
        lanes: int | None = None,
        staging_limit: int | None = None,
        pack_below: int | None = None,
        notification_limit: int | None = None,
        timeout: float | None = None,
        peer_timeout: float | None = None,
        close_timeout: float | None = None,
        advertise: str | None = None,
        data_ports: str | int | None = None,
        require_rdma: bool | None = None,
        local_directory: str | os.PathLike[str] | None = None,
        logger: logging.Logger | None = None,
    ) -> None:
        if isinstance(data_ports, int):
            data_ports = str(data_ports)
        if isinstance(local_directory, os.PathLike):
            local_directory = os.fspath(local_directory)
        options = {name: value for name, value in locals().items() if name != "self"}
        self._log = None if logger is None else LogForwarder(logger)
        self._core = _create(options, self._log)
        if self._log:
            self._log.start()
        self._running = RunningTransfers()
        self._exposed: set[Region] = set()
        self._receivers: dict[asyncio.AbstractEventLoop, set[asyncio.Event]] = {}
        self.address = self._core.address()
        """The "HOST:PORT" that peers give to `connect`, or "" if the context does not listen."""
        self.identity = self._core.identity()
        """The random number that identifies this context. Peers see it as `Peer.identity`."""
        _open_contexts.add(self)

    def close(self) -> None:
        """Ends the context's transfers, and closes its connections and regions."""
        for loop, receivers in list(self._receivers.items()):
            for receiver in list(receivers):
                if not loop.is_closed():
                    loop.call_soon_threadsafe(receiver.set)
        self._core.close()
        # Another thread may still be inside a call, and so keep the context for a moment.
        close_all(list(self._exposed))
        self._running.close()
        if self._log:
            self._log.close()
        _open_contexts.discard(self)

    def allocate(self, size: int, memory: str = "host") -> Buffer:
        """Allocates `size` bytes that take the fastest paths. Their contents are unspecified.

        `memory` is "host", "cuda[:N]", "hip[:N]", "sim" for the simulated GPU, or "auto" for the
        first GPU if there is one and otherwise the host.
        """
        memory = parse_memory(memory)
        return Buffer(self._core.allocate(unsigned(size, "the size"), memory), size, memory, True)

    def register_memory(self, array: object) -> Registration:
        """Registers an array with the NICs until the result is closed.

        Registering lets a NIC reach the memory, and is slow. This call is optional: without it, a
        transfer registers the array itself if the provider demands that.
        """
        found = resolve(array, "the array")
        return Registration(self._core.register(found.extent), found.keeper)

    def expose(
        self,
        name: str,
        array: object,
        access: Access = "read",
        *,
        metadata: bytes | str | None = None,
    ) -> Region:
        """Lets peers open the array as `name`, and read or write it as `access` allows.

        Peers see the array's live bytes, never a copy, along with its dtype, shape and strides. The
        region keeps the array alive, and stays exposed until the region or the context is closed.
        This call first waits for the work in the array's GPU stream. Kernels in other streams must
        have finished.

        `metadata` is up to about 900 bytes of your own. Peers find it in `RemoteRegion.metadata`.
        """
        if array is None:
            raise ArgumentError(f"cannot use {name!r}: it is None")
        return self.expose_all({name: array}, access, metadata=metadata)[name]

    def expose_all(
        self,
        arrays: Mapping[str, object],
        access: Access = "read",
        *,
        prefix: str = "",
        metadata: bytes | str | Mapping[str, bytes | str] | None = None,
    ) -> Regions:
        """Exposes each array of a mapping, such as a `state_dict`, under the name `prefix + key`.

        The rules of `expose` apply. If this call raises, it exposes nothing. Entries that are None
        are left out. `metadata` is either one value for all regions, or a mapping by key.
        """
        if access not in _RIGHTS:
            raise ArgumentError(f"access is {access!r}; use one of {', '.join(_RIGHTS)}")
        by_key = metadata if isinstance(metadata, Mapping) else dict.fromkeys(arrays, metadata)
        if strays := [key for key in by_key if key not in arrays]:
            raise ArgumentError(f"there is metadata for {strays[0]!r}, but no such array")
        found = {
            key: resolve(array, repr(key), access != "read")
            for key, array in arrays.items()
            if array is not None
        }
        specs = [
            (
                encode_name(prefix) + encode_name(key),
                array.extent,
                _RIGHTS[access],
                encode_metadata(array, by_key.get(key), repr(key)),
            )
            for key, array in found.items()
        ]
        for stream in {array.stream for array in found.values()}:
            if stream:
                _core.synchronize(stream)
        cores = self._core.expose_all(specs)
        return Regions(
            {
                key: Region(core, array.keeper, self._exposed)
                for (key, array), core in zip(found.items(), cores, strict=True)
            }
        )

    def connect(self, address: str, timeout: float | None = None) -> Peer:
        """Connects to the context that listens at "HOST:PORT", and waits until that is done.

        The default `timeout` is the context's.
        """
        return self.connect_async(address, timeout).wait()

    def connect_async(self, address: str, timeout: float | None = None) -> Opening[Peer]:
        """Like `connect`, but returns at once. Cancelling the result closes the connection."""
        running = self._running
        return Opening(
            self._core.connect(address, timeout),
            lambda core, connecting: Peer(core, running, connecting),
        )

    def accept(self, timeout: float | None = None) -> Peer:
        """Waits for the next peer that has connected to this context, and returns it.

        Without a `timeout`, it waits for ever. Peers are served whether or not you accept them.
        Call this only to open a peer's regions, to notify the peer, or to watch its connection.
        """
        for patience in wait_intervals(timeout):
            try:
                return Peer(self._core.accept(patience), self._running)
            except DeadlineError:
                continue
        raise DeadlineError(f"no peer connected to {self.address} within {timeout} s", "timed_out")

    def receive(self, patience: float | None = None) -> Notification | None:
        """Takes the oldest notification, or returns None if none comes within `patience`."""
        for part in wait_intervals(patience):
            if received := self._core.receive(part):
                return Notification(Peer(received[0], self._running), received[1])
        return None

    async def receive_async(self) -> Notification:
        """Takes the oldest notification, and waits for one without blocking asyncio's loop."""
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        event_fd = self._core.event_fd()
        # A loop has one reader for each file descriptor, so its tasks share that reader.
        receivers = self._receivers.setdefault(loop, set())
        if not receivers:
            loop.add_reader(event_fd, _wake, receivers)
        receivers.add(readable)
        try:
            while (notification := self.receive(0)) is None:
                await readable.wait()
                readable.clear()
            return notification
        finally:
            receivers.remove(readable)
            if not receivers:
                loop.remove_reader(event_fd)
                del self._receivers[loop]

    def on_notification(
        self, callback: Callable[[Notification], object], prefix: bytes | str = b""
    ) -> None:
        """Has `callback` receive the notifications, in order, on a thread that Yonder starts.

        With a `prefix`, the callback gets only those later notifications that begin with the
        prefix, and they reach neither `receive` nor another callback. So a library can share the
        application's context. A context takes one callback without a prefix, and one for each
        prefix. No prefix may begin with another.
        """
        running = self._running
        self._core.on_notification(
            prefix, lambda sender, message: callback(Notification(Peer(sender, running), message))
        )

    def counters(self) -> Counters:
        """Returns the totals of this context's transfers with all peers, past and present."""
        return Counters(*self._core.counters())

    def metrics(self) -> str:
        """Returns this context's metrics, as initiator and as owner, in Prometheus's text format.

        `yonder.prometheus.Collector` passes them to prometheus_client.
        """
        return self._core.metrics()

    @property
    def staging_bytes(self) -> int:
        """The bytes of pinned host memory allocated for slots, through which some paths copy."""
        return self._core.staging_bytes()


def _wake(receivers: set[asyncio.Event]) -> None:
    for receiver in receivers:
        receiver.set()
