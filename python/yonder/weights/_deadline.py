"""A caller's time limit, and the other numbers that callers give."""

import math
import numbers
import operator
import time

from yonder._errors import ArgumentError


def version_of(given: int, role: str) -> int:
    try:
        if (version := operator.index(given)) >= 0:
            return version
    except TypeError:
        pass
    raise ArgumentError(f"{role} is {given!r}, not an integer from 0 on")


def seconds_of(timeout: float | None, role: str = "timeout") -> float | None:
    if timeout is None or timeout == math.inf:
        return None
    if not (isinstance(timeout, numbers.Real) and timeout >= 0):
        raise ArgumentError(f"{role} is {timeout!r}, not None or a number of seconds from 0 on")
    return float(timeout)


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        self.timeout = seconds_of(timeout)
        self._end = None if self.timeout is None else time.monotonic() + self.timeout

    def left(self) -> float | None:
        return None if self._end is None else max(self._end - time.monotonic(), 0)

    def has_passed(self) -> bool:
        return self.left() == 0

    def at_most(self, seconds: float | None) -> "Deadline":
        if seconds is None:
            return self
        left = self.left()
        return Deadline(seconds if left is None else min(left, seconds))
