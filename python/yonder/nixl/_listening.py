"""Opens the contexts of agents, and sets up their log."""

import logging
import os

import yonder
from yonder.nixl._errors import nixlBackendError

logger = logging.getLogger("yonder.nixl")

_LEVELS = {"off": logging.CRITICAL, "error": logging.ERROR, "warn": logging.WARNING}
# NIXL's queue has no limit, and Ray sends notifications that nobody ever receives.
_NO_LIMIT = 2**32 - 1


def setting(name: str) -> str:
    return os.environ.get(name, "").strip()


def address_of(host: str, port: int) -> str:
    """An IPv6 host goes in brackets, whether it came with them or not."""
    return f"[{host.strip('[]')}]:{port}" if ":" in host else f"{host}:{port}"


def set_up_log() -> None:
    """NIXL prints its few lines by default, so users look for them."""
    if logger.level == logging.NOTSET:
        logger.setLevel(_LEVELS.get(setting("YONDER_LOG").lower(), logging.INFO))
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter("%(asctime)s yonder.nixl %(levelname)s %(message)s"))
        logger.addHandler(handler)
        logger.propagate = False


def _open(address: str | None) -> yonder.Context:
    return yonder.Context(
        address,
        notification_limit=None if setting("YONDER_NOTIFICATION_LIMIT") else _NO_LIMIT,
        logger=None if setting("YONDER_LOG") else logging.getLogger("yonder"),
    )


def open_context(port: int | None) -> tuple[yonder.Context, bool]:
    """Returns a context, and whether it listens only on loopback for want of a token.

    It listens on a free port if `port` is 0, and not at all if that is None.
    """
    try:
        if port is None:
            return _open(None), False
        if host := setting("YONDER_NIXL_HOST").strip("[]"):
            return _open(address_of(host, port)), False
        try:
            return _open(f"0.0.0.0:{port}"), False
        except yonder.AccessError:
            return _open(f"127.0.0.1:{port}"), True
    except yonder.Error as error:
        raise nixlBackendError(f"cannot start the agent: {error}") from error
