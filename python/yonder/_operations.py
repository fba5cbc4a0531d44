"""What transfers, connects, opens and atomics have in common."""

import asyncio
import contextlib
import math
import threading
import time
from collections.abc import Callable, Generator, Iterator
from typing import Any, Generic, TypeVar

from yonder import _core
from yonder._errors import Error
from yonder._memory import Closing

Value = TypeVar("Value")

SIGNAL_INTERVAL = 0.05


def wait_intervals(timeout: float | None) -> Iterator[float]:
    """Cuts `timeout` into one or more waits, each short enough for Ctrl-C to be noticed."""
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    while (left := deadline - time.monotonic()) > SIGNAL_INTERVAL:
        yield SIGNAL_INTERVAL
    yield max(left, 0)


class Operation(Closing):
    """The base of Transfer and Future: background work that ends exactly once, by its deadline."""

    _callbacks: list[Callable[[Any], object]] | None = None
    _has_succeeded = False

    def __init__(self, core: _core.Transfer, keeper: object = None) -> None:
        # Python drops attributes in this order, so a transfer ends before its memory is let go.
        self._core = core
        self._keeper = keeper

    @property
    def _lock(self) -> threading.Lock:
        # The lock is made on first use, because most operations never need one.
        lock: threading.Lock = vars(self).setdefault("_own_lock", threading.Lock())
        return lock

    def done(self) -> bool:
        """Returns whether the operation has ended, with success or with an `error`."""
        if self._core.done():
            self._keeper = None
            return True
        return False

    def wait_for(self, patience: float | None) -> bool:
        """Waits at most `patience` for the end, and returns whether the operation has ended.

        A pending operation runs on. A failure is not raised, so check `error`.
        """
        return any(map(self._core.wait_for, wait_intervals(patience))) and self.done()

    def _wait(self, timeout: float | None) -> None:
        self.wait_for(timeout)
        try:
            self._core.wait(None if timeout is None else 0)
        finally:
            self.done()

    @property
    def error(self) -> Error | None:
        """Why the operation failed, or None if it is pending or has succeeded."""
        return None if self._has_succeeded else self._core.error()

    def cancel(self) -> None:
        """Asks the operation to end early, and returns at once.

        A transfer's arrays stay in use until it has ended. The operation fails with the code
        "cancelled", unless it was already finishing.
        """
        self._core.cancel()

    def close(self) -> None:
        """Cancels the operation if it is pending, and waits for its end."""
        self.cancel()
        self.wait_for(None)

    def on_end(self, callback: Callable[[Any], object]) -> None:
        """Calls `callback` with this object once the operation has ended.

        The callback runs on Yonder's callback thread, or inside this call if the operation has
        ended already. You may add several callbacks.
        """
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

        def wake(_: Operation) -> None:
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
        self._wait(None)


class Future(Operation, Generic[Value]):
    """The pending result of a call such as `Peer.open_all_async`.

    Use `await` or `wait` to get the result. The operation ends exactly once, within the context's
    `timeout`. Leaving a `with` block cancels the operation if it is pending.
    """

    def __init__(self, core: _core.Future, convert: Callable[[Any], Value]) -> None:
        super().__init__(core.operation)
        self._future = core
        self._convert = convert
        self._results: list[Value] = []

    def _result(self) -> Value:
        if not self._results:
            self._results.append(self._convert(self._future.value()))
        return self._results[0]

    def wait(self, timeout: float | None = None) -> Value:
        """Waits until the operation has ended, and returns its result or raises its error.

        An operation that is still pending after `timeout` fails with `DeadlineError`.
        """
        self._wait(timeout)
        return self._result()

    def __await__(self) -> Generator[Any, None, Value]:
        yield from self._wait_in_loop().__await__()
        return self._result()


class Opening(Future[Value]):
    """The `Future` of a `Peer` or a `RemoteRegion`, whose result you can use before it is ready."""

    def __init__(self, core: _core.Future, make: Callable[[Any, Operation], Value]) -> None:
        # The result gets an Operation of its own, because a cycle would keep the connection open.
        super().__init__(core, lambda handle: make(handle, Operation(core.operation)))

    def early(self) -> Value:
        """Returns the peer or the region without waiting for it to be ready.

        An operation that you start on that object begins once the object is ready. If connecting or
        opening fails, that operation fails with the same error.
        """
        return self._result()
