"""Notifications, which NIXL gives by the name of their sender."""

import collections
import contextlib
import math
import threading
import time

import yonder
from yonder.nixl._listening import logger

Notifications = dict[str, list[bytes]]

_FLUSH_SECONDS = 1.0


def _introduction_to(identity: int) -> bytes:
    """The identity is random, so no application's message starts like this by chance."""
    return b"yonder.nixl %016x is notified by " % identity


class Mailbox:
    """A sender says its name once on each connection, so messages keep their full length."""

    def __init__(self, context: yonder.Context, name: str) -> None:
        self._context = context
        self._name = name
        self._introduction = _introduction_to(context.identity)
        self._senders: dict[int, str] = {}
        self._receiving = threading.Lock()
        self._unconfirmed: collections.deque[yonder.Transfer] = collections.deque()

    def introduce(self, peer: yonder.Peer, identity: int) -> None:
        # The later notifications depend on it, so it waits for as long as the connection lasts.
        peer.notify(_introduction_to(identity) + self._name.encode(), timeout=math.inf)

    def send(self, peer: yonder.Peer, message: bytes | str) -> yonder.Transfer:
        """Call this under the agent's lock."""
        while self._unconfirmed and self._unconfirmed[0].done():
            self._unconfirmed.popleft()
        self._unconfirmed.append(peer.notify(message))
        return self._unconfirmed[-1]

    def flush(self) -> None:
        """Callers cannot wait for a notification, and many end right after their last one."""
        deadline = time.monotonic() + _FLUSH_SECONDS
        with contextlib.suppress(yonder.Error):  # In a forked child, they are the parent's.
            for transfer in list(self._unconfirmed):
                transfer.wait_for(deadline - time.monotonic())

    def receive(self, into: Notifications) -> Notifications:
        with self._receiving:
            while notification := self._context.receive(0):
                sender, message = notification.sender, notification.message
                if message.startswith(self._introduction):
                    name = message[len(self._introduction) :].decode(errors="replace")
                    self._senders[sender.identity] = name
                elif sender.identity in self._senders:
                    into.setdefault(self._senders[sender.identity], []).append(message)
                else:
                    logger.warning(
                        "dropped a notification from %s, which has not added this run of %r",
                        sender.address,
                        self._name,
                    )
        return into
