"""Passes a context's log on to the logging module."""

import logging
import threading

from yonder import _core
from yonder._errors import ArgumentError

# In the order of the library's levels, which start at 1.
_LEVELS = (logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG)


class LogForwarder:
    """The library logs under its own locks, so a separate thread calls the handlers."""

    def __init__(self, logger: logging.Logger) -> None:
        if not isinstance(logger, logging.Logger | logging.LoggerAdapter):
            raise ArgumentError(f"logger must be a logging.Logger, not {logger!r}")
        self._logger = logger
        self.queue = _core.LogQueue(sum(map(logger.isEnabledFor, _LEVELS)))
        self._thread = threading.Thread(target=self._run, name="yonder-log", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def _run(self) -> None:
        while lines := self.queue.take():
            for level, line in lines:
                self._logger.log(_LEVELS[level - 1], "%s", line.decode(errors="replace"))

    def close(self) -> None:
        """Returns once the lines so far have been handled."""
        if self._thread.is_alive():  # A forked child has no such thread.
            self.queue.close()
            if self._thread is not threading.current_thread():
                self._thread.join()
