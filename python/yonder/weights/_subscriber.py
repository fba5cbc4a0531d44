"""The inference side."""

import contextlib
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from types import MappingProxyType

from yonder._context import Context
from yonder._errors import ArgumentError, Error
from yonder._memory import Closing
from yonder._operations import SIGNAL_INTERVAL
from yonder.weights._deadline import Deadline, seconds_of, version_of
from yonder.weights._holdings import Describer, Holdings
from yonder.weights._links import Link
from yonder.weights._mover import Mover
from yonder.weights._relay import Relay, wave_bytes_for
from yonder.weights._route import Route
from yonder.weights._source import WITHDRAW_SECONDS

Progress = Callable[[int, int], object]

_PROGRESS_STEPS = 100
_LEAST_PROGRESS_BYTES = 1 << 20


class MixedError(Error):
    """A pull failed after bytes had begun to move, so the tensors may hold a mixture of versions.

    Pull again to mend them. This is a `yonder.Error`, and its `code` is that of the cause.
    """


def mixed_error(version: int, error: Exception) -> MixedError:
    """Returns the error for a pull of `version` that `error` has interrupted."""
    cause = error if isinstance(error, Error) else Error(repr(error), "cancelled")
    return MixedError(
        f"the destination is mixed: it has only a part of version {version}, and a pull that "
        f"succeeds will mend it. The cause: {cause}",
        cause.code,
    )


def _addresses_of(given: str | Iterable[str]) -> list[str]:
    try:
        texts = [given] if isinstance(given, str) else list(given)
        addresses = [part.strip() for text in texts for part in text.split(",")]
    except (TypeError, AttributeError):
        raise ArgumentError(f"the addresses are strings like 'HOST:PORT', not {given!r}") from None
    if not any(addresses):
        raise ArgumentError("a Subscriber needs the address of at least one publisher")
    return list(dict.fromkeys(filter(None, addresses)))


def _wave_bytes_for(holdings: Holdings, progress: Progress | None) -> int | None:
    if progress is None:
        return None
    return max(holdings.layout.size // _PROGRESS_STEPS, _LEAST_PROGRESS_BYTES)


def _fill(
    mover: Mover,
    waves: Generator[int, None, None],
    version: int,
    progress: Progress | None,
) -> None:
    try:
        with contextlib.closing(waves):
            for done in waves:
                if progress is not None:
                    progress(mover.plan.wave_ends[done - 1], mover.plan.wave_ends[-1])
    except Exception as error:
        raise mixed_error(version, error) from error
    finally:
        mover.holdings.note_change()


class Snapshot:
    """One version that `Subscriber.hold` keeps on offer, so that you can read it in parts.

    It can be read only inside that `with` block.
    """

    def __init__(self, route: Route, describer: Describer, version: int, deadline: Deadline):
        self._route: Route | None = route
        self._describer, self._deadline = describer, deadline
        self.version = version
        """The number of the version."""
        self._catalog = route.catalog()

    @property
    def tensors(self) -> Mapping[str, tuple[str, tuple[int, ...]]]:
        """Maps each published tensor's name to its dtype, such as "float32", and its full shape."""
        return MappingProxyType(self._catalog.tensors)

    def _leased_route(self) -> Route:
        if not self._route:
            raise ArgumentError(f"version {self.version} is no longer held")
        return self._route

    def read(self, state_dict: Mapping[str, object]) -> None:
        """Fills these tensors as `Subscriber.pull` would, and keeps no reference to them."""
        route = self._leased_route()
        try:
            holdings = self._describer.describe(state_dict)
            mover = route.mover(holdings, None, self._deadline)
            _fill(mover, mover.run(0, None, self._deadline), self.version, None)
        finally:
            route.forget_memory()
            self._describer.last = None


class Subscriber(Closing):
    """Pulls a model's weights from the trainer's publishers.

    `addresses` has the "HOST:PORT" of every trainer rank, as a list or separated by commas. `name`
    is the name that the publishers were given. A subscriber runs one pull or hold at a time, and
    connects again by itself after a failure.

    With `relay`, subscribers that hold the same shards pass the bytes on to each other, so that the
    trainer sends each byte about once. A relay's context must listen. The tensors that a relay has
    pulled must not change until its next pull, or until its `withdraw` has returned.
    """

    def __init__(
        self,
        context: Context,
        addresses: str | Iterable[str],
        *,
        name: str = "model",
        relay: bool = False,
    ) -> None:
        if not isinstance(name, str):
            raise ArgumentError(f"a Publisher's name is a str, not {name!r}")
        links = [Link(address, name, "publisher") for address in _addresses_of(addresses)]
        self._relay = Relay(context) if relay else None
        self._publishers = Route(context)
        self._publishers.links.all = links
        self._describer = Describer(writable=True)
        self._lock = threading.RLock()
        self._is_busy = self._is_closed = False

    @property
    def skipped(self) -> tuple[str, ...]:
        """The keys of the last `state_dict` that were left out because they hold no tensor."""
        return self._describer.skipped

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        with self._lock:
            if self._is_busy:
                raise ArgumentError("the Subscriber is inside a pull or a hold on this thread")
            self._is_busy = True
            try:
                yield
            finally:
                self._is_busy = False

    @contextlib.contextmanager
    def _leased(
        self, at_least: int | None, deadline: Deadline, patience: float | None
    ) -> Iterator[int]:
        waiting = deadline.at_most(seconds_of(patience, "patience"))
        least = 0 if at_least is None else version_of(at_least, "at_least")
        if self._is_closed:
            raise ArgumentError("the Subscriber has been closed")
        links = self._publishers.links
        links.connect(deadline, waiting)
        try:
            yield links.lease(least, False, deadline, waiting)
        finally:
            links.release()

    def pull(
        self,
        state_dict: Mapping[str, object],
        at_least: int | None = None,
        *,
        patience: float | None = None,
        timeout: float | None = None,
        progress: Progress | None = None,
    ) -> int:
        """Fills the tensors in place with one version of the weights, and returns its number.

        It first waits until all publishers offer the same version, and that version is `at_least`
        or later. `patience` limits that wait, and may be 0. `timeout` limits the whole call. Both
        are in seconds. If the version does not come in time, the call raises
        `yonder.DeadlineError`. `progress` is called on this thread with two numbers: the bytes that
        have arrived, and the total.

        After a `MixedError`, pull again. After any other `yonder.Error`, no tensor has changed.
        """
        deadline, publishers, relay = Deadline(timeout), self._publishers, self._relay
        if not (progress is None or callable(progress)):
            raise ArgumentError(f"progress must be a function, not {progress!r}")
        with self._alone():
            holdings = self._describer.describe(state_dict)
            with self._leased(at_least, deadline, patience) as version:
                if not relay:
                    mover = publishers.mover(
                        holdings, _wave_bytes_for(holdings, progress), deadline
                    )
                    _fill(mover, mover.run(0, None, deadline), version, progress)
                    return version
                # This prepares the pull without relays, and finds mistakes before any byte moves.
                mover = publishers.mover(holdings, wave_bytes_for(holdings.layout.size), deadline)
                try:
                    waves = relay.run(relay.join(publishers, holdings, deadline), mover, deadline)
                    _fill(mover, waves, version, progress)
                except BaseException:
                    relay.source.stop()
                    raise
                return version

    @contextlib.contextmanager
    def hold(
        self,
        at_least: int | None = None,
        *,
        patience: float | None = None,
        timeout: float | None = None,
    ) -> Iterator[Snapshot]:
        """Waits for a version as `pull` does, and keeps it on offer for a `with` block.

        The block gets a `Snapshot`. The whole block counts as one running pull: `timeout` limits
        it, and `Publisher.withdraw` waits for it or cuts it off. Its reads use no relays.
        """
        deadline = Deadline(timeout)
        with self._alone(), self._leased(at_least, deadline, patience) as version:
            if self._relay:
                self._relay.make_way(deadline)
            snapshot = Snapshot(self._publishers, self._describer, version, deadline)
            try:
                yield snapshot
            finally:
                snapshot._route = None

    def withdraw(self, timeout: float | None = WITHDRAW_SECONDS, *, release: bool = False) -> int:
        """Stops relaying the last pull, and returns once its tensors may change.

        It first waits for a pull on another thread. The arguments and the result are as for
        `Publisher.withdraw`. A subscriber that is no relay needs this call only for `release`.
        """
        timeout = seconds_of(timeout)
        with self._alone():
            late = self._relay.source.withdraw(timeout) if self._relay else 0
            if release:
                self._describer.last = None
                self._publishers.forget_memory()
                if self._relay:
                    self._relay.release()
            return late

    def close(self) -> None:
        """Lets the subscribers that it relays to finish, and then disconnects.

        A pull that is running on another thread fails.
        """
        self._is_closed = True
        while not self._lock.acquire(timeout=SIGNAL_INTERVAL):
            self._publishers.links.interrupt()
            if self._relay:
                self._relay.interrupt()
        self._lock.release()
        self.withdraw(release=True)
        self._publishers.close()
        if self._relay:
            self._relay.close()
