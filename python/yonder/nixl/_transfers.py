"""A transfer behind NIXL's handle, which is posted and then polled."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import yonder
from yonder.nixl._errors import (
    nixlError,
    nixlInvalidParamError,
    nixlNoTelemetryError,
    nixlNotPostedError,
    nixlRepostActiveError,
)
from yonder.nixl._listening import logger
from yonder.nixl._plans import Plan
from yonder.nixl._shared import Shared

DONE, PROC = "DONE", "PROC"
# A caller who asks about one transfer again this soon is waiting for it. Spinning would take a core
# from the transfer, so the call waits for as long as the caller has spun, within these bounds. It
# returns the moment that the transfer ends.
_SPIN_SECONDS = 50e-6
_LEAST_WAIT, _MOST_WAIT = 100e-6, 20e-3


@dataclass(frozen=True)
class nixlXferTelemetry:
    """Times are in microseconds, on the monotonic clock."""

    startTime: int
    postDuration: int
    xferDuration: int
    totalBytes: int
    descCount: int
    """The pieces, after merging."""


class nixl_xfer_handle:
    """A transfer that can be posted many times. It runs on if the handle is merely dropped."""

    _state: str | nixlError | None = None
    _transfer: yonder.Transfer | None = None
    _move: Callable[..., yonder.Transfer]
    _batch: yonder.Batch
    _epoch = -1
    """While the agent has this epoch, the handle can start again without a check."""
    _posted_at = _post_seconds = _started_at = 0.0

    def __init__(
        self, agent: object, shared: Shared, plan: Plan, write: bool, message: bytes | str
    ) -> None:
        self._agent = agent  # The agent closes once nothing refers to it.
        self._shared = shared
        self._plan: Plan | None = plan
        self._move = plan.link.peer.write if write else plan.link.peer.read
        self._message = message or None

    def __repr__(self) -> str:
        return f"nixl_xfer_handle({id(self):#x}, released={self._plan is None})"

    def _live_plan(self) -> Plan:
        if self._plan is None:
            raise nixlInvalidParamError("the transfer's handle has been released")
        return self._plan

    def _post(self, message: bytes | str) -> str:
        shared = self._shared
        with shared.lock:
            if self._state is DONE and self._epoch == shared.epoch and not message:
                return self._start()
            plan = self._live_plan()
            if self._state is PROC and self._poll() is PROC:
                raise nixlRepostActiveError("the transfer is still in progress")
            plan.remote.require_added()
            self._message = message or self._message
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
                shared.registry.require_registered(plan.local_ranges)
                plan.batch = self._batch = plan.batch() if callable(plan.batch) else plan.batch
                if self._message is not None:
                    shared.remotes.introduce(plan.remote, plan.link)
                # Telemetry needs the times that only this way takes.
                self._epoch = (
                    shared.epoch if plan.remote.is_added and not shared.has_telemetry else -1
                )
                self._started_at = time.monotonic()
                if self._start() is DONE:
                    self._finish()
            except yonder.Error as error:
                self._state = shared.failure(plan.remote, plan.link, error)
            except nixlError as error:
                self._state = error

    def _start(self) -> str:
        transfer = self._transfer = self._move(self._batch, after=None, notify=self._message)
        if not transfer.done():
            self._state = PROC
            self._shared.watch(transfer, self._live_plan().local_ranges)
            return PROC
        if transfer.error is None:
            return DONE
        self._finish()
        return self._outcome()

    def _check(self) -> str:
        transfer, shared = self._transfer, self._shared
        if self._state is not PROC or transfer is None:
            return self._poll()
        now = time.monotonic()
        if shared.polled is transfer and now - shared.polled_at < _SPIN_SECONDS:
            has_ended = transfer.wait_for(min(now - shared.polled_since + _LEAST_WAIT, _MOST_WAIT))
        else:
            shared.polled, shared.polled_since = transfer, now
            has_ended = transfer.done()
        if not has_ended:
            shared.polled_at = time.monotonic()
            return PROC
        shared.polled = None
        self._finish()
        return DONE if self._state is DONE else self._outcome()

    def _poll(self) -> str:
        plan = self._live_plan()
        if self._state is PROC and self._transfer is None:
            # A caller that spins would keep the GIL from the callback thread.
            with self._shared.lock:
                if plan.awaited() is None:
                    self._start_when_open(plan)
        if self._state is PROC and self._transfer is not None and self._transfer.done():
            self._finish()
        return self._outcome()

    def _outcome(self) -> str:
        if isinstance(self._state, str):
            return self._state
        raise self._state or nixlNotPostedError("the transfer has not been posted")

    def _finish(self) -> None:
        shared, plan, transfer = self._shared, self._plan, self._transfer
        if plan is None or transfer is None:
            return
        remote = plan.remote
        if error := transfer.error:
            self._state = shared.failure(remote, plan.link, error)
            return
        self._state = DONE
        if shared.logged_paths.get(remote.name) != remote.identity and self._batch.size > 0:
            shared.logged_paths[remote.name] = remote.identity
            logger.info(
                "the path from the agent %r to %r at %s is %s",
                shared.name,
                remote.name,
                remote.address,
                transfer.path,
            )

    def _telemetry(self) -> nixlXferTelemetry:
        if not self._shared.has_telemetry:
            raise nixlNoTelemetryError("set capture_telemetry in the agent's configuration")
        if self._poll() is PROC or self._transfer is None:
            raise nixlNoTelemetryError("the transfer is still in progress")
        times = self._transfer.times
        seconds = self._started_at - self._posted_at + times.queued + times.moving
        spans = self._posted_at, self._post_seconds, max(seconds, self._post_seconds)
        start, post, whole = (round(span * 1e6) for span in spans)
        return nixlXferTelemetry(start, post, whole, self._batch.size, len(self._batch))

    def release(self) -> None:
        """Cancels a transfer in progress. Its local memory is not touched once this has returned."""
        with self._shared.lock:
            running = self._transfer if self._state is PROC else None
            self._plan = self._transfer = self._state = None
            # These would keep the connection open.
            for name in ("_move", "_batch"):
                vars(self).pop(name, None)
        if running is not None:
            running.close()
