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
    """`streams` gives those of the local memory, which `after=True` follows."""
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
    """How a transfer's bytes went, and why no faster way was taken."""

    route: str
    initiator: str
    owner: str
    provider: str
    lanes: int
    reason: str
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Times:
    """The seconds that a transfer waited to begin, and those from then to its end."""

    queued: float
    moving: float


class Transfer(Operation):
    """It runs to its end, and keeps its memory alive, whether or not this object is kept.

    `await` it, or call `wait`. Leaving a `with` block cancels it if it is pending.
    """

    def wait(self, timeout: float | None = None) -> None:
        """Raises its error, if any. After `timeout` seconds, it is ended with a DeadlineError."""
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
        """Makes later work on a GPU stream wait. Returns False if this call did the waiting."""
        return self._core.wait_in(stream_of(stream), kernels_loaded)

    @property
    def path(self) -> Path:
        return Path(*self._core.path())

    @property
    def times(self) -> Times:
        """Both are zero until it has ended."""
        return Times(*self._core.times())

    def __await__(self) -> Generator[Any, None, None]:
        return self._wait_in_loop().__await__()


class Succeeded(Transfer):
    """One that was done by the time it had started."""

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
