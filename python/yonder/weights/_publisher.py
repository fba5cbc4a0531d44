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
    """Offers one rank's part of a model. Readers are served while the trainer does other things.

    The context must listen. `name` tells several models on one context apart.
    """

    def __init__(self, context: Context, *, name: str = "model") -> None:
        if not isinstance(name, str):
            raise ArgumentError(f"a Publisher's name is a str, not {name!r}")
        self._source = Source(context, name, "a Publisher")
        self._describer = Describer(writable=False)
        self._newest = 0
        self._lock = threading.RLock()
        self.version: int | None = None
        """The version on offer, or None while withdrawn."""

    @property
    def skipped(self) -> tuple[str, ...]:
        """The keys of the last state_dict whose entries are not tensors."""
        return self._describer.skipped

    def publish(self, state_dict: Mapping[str, object], version: int) -> None:
        """Offers the tensors in place. They must not change until `withdraw` has returned.

        It first withdraws what is on offer, and waits for the tensors' streams. All ranks give the
        same number to the same weights, and numbers never fall.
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
        """Returns once the tensors may change, and gives the number of pulls that it has cut off.

        Running pulls have `timeout` seconds to finish. With `release`, it also lets go of the
        tensors, so that their memory can be freed or offloaded.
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
        """Withdraws, and fails the pulls that wait for a version."""
        with self._lock:
            self.withdraw(release=True)
            self._source.close()
