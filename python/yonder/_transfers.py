"""Transfers under way."""

import asyncio
import contextlib
import math
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from yonder import _core
from yonder._arrays import Stream, torch_stream
from yonder._errors import ArgumentError, Error
from yonder._memory import Closing

_SIGNAL_INTERVAL = 0.05


def wait_intervals(timeout: float | None) -> Iterator[float]:
    """At least one wait, each short enough for Ctrl-C, until the time is over."""
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    while (left := deadline - time.monotonic()) > _SIGNAL_INTERVAL:
        yield _SIGNAL_INTERVAL
    yield max(left, 0)


def stream_of(stream: Any) -> Stream:
    if isinstance(stream, tuple):
        return str(stream[0]), int(stream[1])
    if hasattr(stream, "cuda_stream") and "torch" in sys.modules:
        return torch_stream(stream)
    if hasattr(stream, "ptr") and hasattr(stream, "device_id"):
        return f"cuda:{max(stream.device_id, 0)}", stream.ptr
    raise ArgumentError("a stream is PyTorch's, CuPy's, or a pair such as ('cuda:0', handle)")


def options_for(
    streams: Iterable[Stream | None],
    timeout: float | None,
    allow_fallback: bool,
    after: Any,
    notify: bytes | str | None,
) -> _core.TransferOptions:
    """`streams` are those of the local memory, which `after=True` follows."""
    if after is True:
        used = {stream for stream in streams if stream is not None}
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


class Transfer(Closing):
    """It runs to its end, and keeps its memory alive, whether or not this object is kept.

    `await` it, or call `wait`. Leaving a `with` block cancels it if it is pending.
    """

    def __init__(self, core: _core.Transfer, keeper: object) -> None:
        # In this order, so that the transfer has ended before its memory is let go.
        self._core = core
        self._keeper = keeper
        self._lock = threading.Lock()
        self._callbacks: list[Callable[[Transfer], object]] | None = None

    def done(self) -> bool:
        """Whether it has ended, in whatever way."""
        if self._core.done():
            self._keeper = None
            return True
        return False

    def wait_for(self, patience: float | None) -> bool:
        """Whether it ends within that many seconds. It is left running if not."""
        return any(map(self._core.wait_for, wait_intervals(patience))) and self.done()

    def wait(self, timeout: float | None = None) -> None:
        """Raises its error, if any. After `timeout` seconds, it is ended with a DeadlineError."""
        self.wait_for(timeout)
        try:
            self._core.wait(None if timeout is None else 0)
        finally:
            self.done()

    def wait_in(self, stream: Any, *, kernels_loaded: bool = False) -> bool:
        """Makes later work on a GPU stream wait. Returns False if this call did the waiting."""
        return self._core.wait_in(stream_of(stream), kernels_loaded)

    @property
    def error(self) -> Error | None:
        return self._core.error()

    @property
    def path(self) -> Path:
        return Path(*self._core.path())

    def cancel(self) -> None:
        """Asks for an early end, and returns at once."""
        self._core.cancel()

    def close(self) -> None:
        self.cancel()
        self.wait_for(None)

    def on_end(self, callback: "Callable[[Transfer], object]") -> None:
        """Calls it after the end: on Yonder's callback thread, or here if that is past."""
        with self._lock:
            ended, first = self.done(), self._callbacks is None
            if not ended:
                self._callbacks = [*(self._callbacks or []), callback]
        if ended:
            callback(self)
        elif first:
            self._core.on_end(self._run_callbacks)

    def _run_callbacks(self) -> None:
        self.done()
        with self._lock, contextlib.ExitStack() as calls:
            # The stack goes on after one of them has raised.
            for callback in reversed(self._callbacks or []):
                calls.callback(callback, self)
            self._callbacks = []
            due = calls.pop_all()
        due.close()

    async def _wait_in_loop(self) -> None:
        loop, ended = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: Transfer) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(ended.set)

        self.on_end(wake)
        try:
            await ended.wait()
        except asyncio.CancelledError:
            # The caller may reuse the memory as soon as this returns.
            self.cancel()
            await ended.wait()
            raise
        self.wait()

    def __await__(self) -> Generator[Any, None, None]:
        return self._wait_in_loop().__await__()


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
