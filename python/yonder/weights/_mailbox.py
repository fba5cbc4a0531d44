"""Messages between publishers and subscribers. They never reach the application's own inbox."""

import contextlib
import json
import threading
from collections.abc import Callable
from typing import Any

from yonder._context import Context
from yonder._errors import ArgumentError, Error
from yonder._peer import Notification, Peer
from yonder._transfers import Transfer

Message = dict[str, Any]
Handler = Callable[[Peer, Message], object]

_PREFIX = b"\0yonder.weights 1\0"
_lock = threading.Lock()


def region_name(source: str, *parts: object) -> str:
    return "/".join(map(str, ("yonder.weights", source, *parts)))


def send(peer: Peer, message: Message) -> Transfer | None:
    """It does not wait. A message is lost only with its connection, which both sides watch."""
    with contextlib.suppress(Error):
        return peer.notify(_PREFIX + json.dumps(message).encode())
    return None


def answer(peer: Peer, request: Message, kind: str, **fields: object) -> None:
    send(peer, {"to": request["from"], "lease": request["lease"], "kind": kind, **fields})


class Mailbox:
    """Passes each message to the handler that it names, on one of Yonder's threads."""

    def __init__(self, context: Context) -> None:
        self._handlers: dict[str, Handler] = {}
        context.on_notification(self._deliver, _PREFIX)

    @staticmethod
    def of(context: Context) -> "Mailbox":
        if not isinstance(context, Context):
            raise ArgumentError(f"give a yonder.Context, not {context!r}")
        with _lock:
            if "_weights_mailbox" not in vars(context):
                vars(context)["_weights_mailbox"] = Mailbox(context)
            mailbox: Mailbox = vars(context)["_weights_mailbox"]
            return mailbox

    def add(self, name: str, handler: Handler) -> bool:
        """Returns False if the name is taken."""
        return self._handlers.setdefault(name, handler) is handler

    def remove(self, name: str) -> None:
        self._handlers.pop(name, None)

    def _deliver(self, notification: Notification) -> None:
        message = json.loads(notification.message[len(_PREFIX) :])
        if handler := self._handlers.get(message["to"]):
            handler(notification.sender, message)
        elif "from" in message:
            answer(notification.sender, message, "refused")
