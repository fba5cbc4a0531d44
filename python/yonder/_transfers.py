"""Transfers under way."""

import contextlib
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any

from yonder import _core
from yonder._errors import ArgumentError, Error
from yonder._operations import SIGNAL_INTERVAL, Operation
from yonder._streams import Stream, stream_of

AT_ONCE = _core.TransferOptions(None, True, None, None)
"""The default options, for a transfer that follows no stream."""


def options_for(
    streams: Callable[[], Iterable[Stream | None]],
    timeout: float | None,
    allow_fallback: bool,
    after: Any,
    notify: bytes | str | None,
) -> _core.TransferOptions:
    """`streams` returns the local memory's streams, which `after=True` follows."""
    if after is True:
        used = {stream for stream in streams() if stream is not None}
        if len(used) > 1:
            raise ArgumentError(
                "the arrays are on several GPUs or streams; start one transfer for each, or "
                "synchronise them and pass after=None"
            )
        stream = used.pop() if used else None
    else:
        stream = None if after is None or after is False else stream_of(after)
    message = notify.encode() if isinstance(notify, str) else notify
    return _core.TransferOptions(
        timeout, allow_fallback, stream, None if message is None else bytes(memoryview(message))
    )


@dataclass(frozen=True)
class Path:
    """How a transfer's bytes travelled. docs/glossary.md explains the routes."""

    route: str
    """The route of the whole transfer: "direct", "local", "packed", "bounced" or "staged".

    If the two sides took different routes, this is the one that comes later in that list.
    """
    initiator: str
    """The route that most bytes took in this process."""
    owner: str
    """The route that most bytes took at the owner."""
    provider: str
    """The connection's provider, such as "verbs" or "tcp"."""
    lanes: int
    """How many parallel connections carried bytes."""
    reason: str
    """Why no faster path was taken, or "" if this was no fallback."""
    text: str
    """A description of the whole path in one line, which `str(path)` returns too."""

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Times:
    """Where a transfer's time went, from the call that started it to its end."""

    queued: float
    """The seconds spent waiting for the connection, a stream, registration or other transfers."""
    moving: float
    """The seconds from the first bytes to the end, including those of any notification."""


class Transfer(Operation):
    """A read, write or notification that runs in the background, and ends exactly once.

    Use `await` or `wait` to wait for it. A transfer runs to its end and keeps its arrays alive,
    even if you drop this object. Leaving a `with` block cancels a pending transfer, and so does
    cancelling the asyncio task that awaits it.

    Once a read has succeeded, the processor and kernels on any stream see its bytes. Once a write
    has succeeded, the owner and all other processes see its bytes. Once a transfer has ended, in
    whatever way, Yonder does not touch its arrays again. A failed transfer may have moved some of
    its bytes. Transfers take effect in no fixed order.
    """

    def wait(self, timeout: float | None = None) -> None:
        """Waits until the transfer has ended, and raises its error if it failed.

        A transfer that is still pending after `timeout` fails with `DeadlineError`. Ctrl-C ends
        only the wait, and the transfer runs on.
        """
        if timeout is None and self._core.succeeds_within(SIGNAL_INTERVAL):
            self._keeper = None
        else:
            self._wait(timeout)

    def wait_for(self, patience: float | None) -> bool:
        if patience is None or patience > SIGNAL_INTERVAL:
            return super().wait_for(patience)
        if self._core.succeeds_within(patience):
            self._keeper, self._has_succeeded = None, True
            return True
        return self.done()

    def wait_in(self, stream: Any, *, kernels_loaded: bool = False) -> bool:
        """Makes later work in a GPU stream wait until the transfer has ended.

        `stream` is a stream of PyTorch or CuPy, or an object with `__cuda_stream__`. A failure
        releases the stream too, so check `error` before you trust the results of that work.

        Where making the stream wait is not safe, this call blocks until the end instead, and
        returns False. By default that is so unless you pass `kernels_loaded=True`, which promises
        that every kernel you launch meanwhile has run before. While the stream waits, do not free
        GPU or pinned memory or create a stream. docs/guide.md has the full rules.
        """
        return self._core.wait_in(stream_of(stream), kernels_loaded)

    @property
    def path(self) -> Path:
        """How the bytes travelled. The answer is complete once the transfer has ended."""
        return Path(*self._core.path())

    @property
    def times(self) -> Times:
        """How long the transfer waited and moved. Both times are zero until it has ended."""
        return Times(*self._core.times())

    def __await__(self) -> Generator[Any, None, None]:
        return self._wait_in_loop().__await__()


class Succeeded(Transfer):
    """A transfer that had succeeded by the time the call that started it returned."""

    _keeper = None
    _has_succeeded = True

    def __init__(self, core: _core.Transfer) -> None:
        self._core = core

    def done(self) -> bool:
        return True

    def wait(self, timeout: float | None = None) -> None:
        pass


class RunningTransfers:
    """Keeps one context's transfers alive until they have ended."""

    def __init__(self) -> None:
        self._transfers: set[Transfer] = set()
        self._next_sweep = 0

    def adopt(self, core: _core.Transfer, keeper: object) -> Transfer:
        transfer = Transfer(core, keeper)
        if len(self._transfers) >= self._next_sweep:
            self.sweep()
        if not transfer.done():
            self._transfers.add(transfer)
        return transfer

    def close(self) -> None:
        for transfer in list(self._transfers):
            with contextlib.suppress(Error):  # In a forked child, they are the parent's.
                transfer.close()
        self._transfers.clear()

    def sweep(self) -> None:
        self._transfers.difference_update(
            [transfer for transfer in list(self._transfers) if transfer.done()]
        )
        self._next_sweep = 2 * len(self._transfers)
