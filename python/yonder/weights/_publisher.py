"""The trainer's side."""

import threading
from collections.abc import Mapping

from yonder._context import Context
from yonder._errors import ArgumentError
from yonder._memory import Closing
from yonder.weights._deadline import seconds_of, version_of
from yonder.weights._holdings import Describer
from yonder.weights._source import WITHDRAW_SECONDS, Source


class Publisher(Closing):
    """Offers one trainer rank's part of a model to subscribers.

    The context must listen, and serves the subscribers while the trainer does other work. To
    publish several models on one context, give each a different `name`. Keep the publisher from
    step to step, and call `withdraw` before each change to the weights and `publish` after it.
    """

    def __init__(self, context: Context, *, name: str = "model") -> None:
        if not isinstance(name, str):
            raise ArgumentError(f"a Publisher's name is a str, not {name!r}")
        self._source = Source(context, name, "a Publisher")
        self._describer = Describer(writable=False)
        self._newest = 0
        self._lock = threading.RLock()
        self.version: int | None = None
        """The version that is on offer, or None if there is none."""

    @property
    def skipped(self) -> tuple[str, ...]:
        """The keys of the last `state_dict` that were left out because they hold no tensor."""
        return self._describer.skipped

    def publish(self, state_dict: Mapping[str, object], version: int) -> None:
        """Offers the tensors as `version`, without copying them or waiting for subscribers.

        The tensors must not change until `withdraw` has returned. This call first withdraws the
        previous version, and waits for the work in the tensors' GPU streams. All ranks must give
        the same number to the same weights, and a number must not be lower than the one before.
        """
        version = version_of(version, "the version")
        with self._lock:
            if version < self._newest:
                raise ArgumentError(f"version {version} is older than version {self._newest}")
            holdings = self._describer.describe(state_dict)
            self.withdraw()
            self._source.offer(holdings, version)
            self.version = self._newest = version

    def withdraw(self, timeout: float | None = WITHDRAW_SECONDS, *, release: bool = False) -> int:
        """Takes the version off offer, and returns once the tensors may change.

        Running pulls get `timeout` seconds to finish, and are then cut off. The result is the
        number of pulls that were cut off. With `release`, the publisher also drops its references
        to the tensors and their registrations, so that you can free or offload them.
        """
        timeout = seconds_of(timeout)
        with self._lock:
            self.version = None
            late = self._source.withdraw(timeout)
            if release:
                self._source.release()
                self._describer.last = None
            return late

    def close(self) -> None:
        """Withdraws and releases the tensors. Pulls that still wait for a version fail."""
        with self._lock:
            self.withdraw(release=True)
            self._source.close()
