"""A transfer behind NIXL's handle, which is posted and then polled."""

import time
from dataclasses import dataclass
from typing import Any

import yonder
from yonder.nixl._errors import (
    nixlError,
    nixlInvalidParamError,
    nixlNoTelemetryError,
    nixlNotPostedError,
    nixlRepostActiveError,
)
from yonder.nixl._plans import Plan
from yonder.nixl._shared import Shared

DONE, PROC = "DONE", "PROC"
# A caller who asks about a transfer this soon after posting it, or after asking, is waiting for it.
# Spinning would take a core from the transfer, so the call waits for as long as the caller has
# spun, within these bounds. It returns the moment that the transfer ends.
_SPIN_SECONDS = 50e-6
_LEAST_WAIT, _MOST_WAIT = 100e-6, 20e-3


@dataclass(frozen=True)
class nixlXferTelemetry:
    """The times and the size of a finished transfer. Times are in microseconds."""

    startTime: int
    """When the transfer was posted, on the monotonic clock."""
    postDuration: int
    """How long the call of `nixl_agent.transfer` took."""
    xferDuration: int
    """The time from posting the transfer to its end."""
    totalBytes: int
    """The number of bytes that moved."""
    descCount: int
    """The number of pieces, after neighbouring pieces have been merged."""


class nixl_xfer_handle:
    """A prepared transfer, which `nixl_agent.transfer` can post (start) any number of times.

    A running transfer runs on if you drop the handle without releasing it.
    """

    _state: str | nixlError | None = None
    _transfer: yonder.Transfer | None = None
    _posted_at = _post_seconds = _started_at = 0.0

    def __init__(
        self, agent: object, shared: Shared, plan: Plan, write: bool, message: bytes | str
    ) -> None:
        """Call this under the agent's lock."""
        self._agent = agent  # The agent closes once nothing refers to it.
        self._shared = shared
        self._plan: Plan | None = plan
        self._write = write
        shared.holders.add(plan)
        self._message = message or None

    def __repr__(self) -> str:
        return f"nixl_xfer_handle({id(self):#x}, released={self._plan is None})"

    def _live_plan(self) -> Plan:
        if self._plan is None:
            raise nixlInvalidParamError("the transfer's handle has been released")
        return self._plan

    def _post(self, message: bytes | str) -> str:
        shared, plan = self._shared, self._plan or self._live_plan()
        with shared.lock:
            if self._state is PROC and self._poll() is PROC:
                raise nixlRepostActiveError("the transfer is still in progress")
            if message:
                self._message = message
            if plan.epoch == shared.epoch and not shared.has_telemetry:
                return self._start(plan)
            plan.remote.require_added()
            self._state, self._transfer, self._posted_at = PROC, None, time.monotonic()
            self._start_when_open(plan)
            self._post_seconds = time.monotonic() - self._posted_at
            return self._outcome()

    def _start_when_open(self, plan: Plan) -> None:
        """This also runs on Yonder's callback thread, so the caller need not poll."""
        shared = self._shared
        with shared.lock:
            if self._state is not PROC or self._transfer is not None:
                return
            try:
                if opening := plan.awaited():
                    opening.on_end(lambda _: self._start_when_open(plan))
                    return
                if plan.epoch != shared.epoch:
                    shared.registry.require_registered(plan.local_ranges)
                    plan.batch = plan.batch() if callable(plan.batch) else plan.batch
                    plan.epoch = shared.epoch if plan.remote.is_added else -1
                self._started_at = time.monotonic()
                self._start(plan)
            except yonder.Error as error:
                self._state = shared.failure(plan.remote, plan.link, error)
            except nixlError as error:
                self._state = error

    def _start(self, plan: Plan) -> str:
        link, message = plan.link, self._message
        batch: Any = plan.batch
        if message is not None and not link.is_introduced:
            self._shared.remotes.introduce(plan.remote, link)
        if self._write:
            transfer = self._transfer = link.peer.write(batch, after=None, notify=message)
        else:
            transfer = self._transfer = link.peer.read(batch, after=None, notify=message)
        if transfer.done():
            return self._finish(plan, transfer)
        shared, self._state = self._shared, PROC
        shared.watch(transfer, plan.local_ranges)
        shared.polled = id(self)
        shared.polled_since = shared.polled_at = time.monotonic()
        return PROC

    def _check(self) -> str:
        if self._state is not PROC:
            return self._poll()
        shared, now, patience = self._shared, time.monotonic(), 0.0
        if shared.polled == id(self) and now - shared.polled_at < _SPIN_SECONDS:
            patience = min(now - shared.polled_since + _LEAST_WAIT, _MOST_WAIT)
        else:
            shared.polled, shared.polled_since = id(self), now
        if self._poll(patience) is DONE:
            return DONE
        shared.polled_at = time.monotonic()
        return PROC

    def _poll(self, patience: float = 0) -> str:
        plan = self._plan or self._live_plan()
        if self._state is PROC and self._transfer is None:
            with self._shared.lock:
                opening = plan.awaited()
            # A caller that spins would keep the GIL from the callback thread.
            if opening is None or (patience and opening.wait_for(patience)):
                self._start_when_open(plan)
        elif self._state is PROC and (transfer := self._transfer) is not None:
            if transfer.wait_for(patience) if patience else transfer.done():
                return self._finish(plan, transfer)
        return self._outcome()

    def _outcome(self) -> str:
        if isinstance(self._state, str):
            return self._state
        raise self._state or nixlNotPostedError("the transfer has not been posted")

    def _finish(self, plan: Plan, transfer: yonder.Transfer) -> str:
        if error := transfer.error:
            self._state = self._shared.failure(plan.remote, plan.link, error)
            raise self._state
        self._state = DONE
        if not plan.remote.has_logged_path and plan.totals()[0] > 0:
            self._shared.log_path(plan.remote, transfer.path)
        return DONE

    def _telemetry(self) -> nixlXferTelemetry:
        if not self._shared.has_telemetry:
            raise nixlNoTelemetryError("set capture_telemetry in the agent's configuration")
        if self._poll() is PROC or self._transfer is None:
            raise nixlNoTelemetryError("the transfer is still in progress")
        times = self._transfer.times
        seconds = self._started_at - self._posted_at + times.queued + times.moving
        spans = self._posted_at, self._post_seconds, max(seconds, self._post_seconds)
        start, post, whole = (round(span * 1e6) for span in spans)
        return nixlXferTelemetry(start, post, whole, *self._live_plan().totals())

    def release(self) -> None:
        """Frees the handle, and cancels its transfer if that is running.

        Once this call has returned, the transfer does not touch its local memory.
        """
        with self._shared.lock:
            running = self._transfer if self._state is PROC else None
            self._plan = self._transfer = self._state = None
        if running is not None:
            running.close()
