"""Carries metadata over an agent's known port, for callers with no channel of their own."""

import weakref
from typing import Protocol

import yonder
from yonder.nixl._errors import nixlError, translated, unsupported
from yonder.nixl._listening import address_of, logger, open_context

LOAD, FETCH, FORGET = b"L", b"F", b"X"


class Agent(Protocol):
    def get_agent_metadata(self) -> bytes: ...
    def add_remote_agent(self, metadata: bytes) -> bytes: ...
    def remove_remote_agent(self, agent: str | bytes) -> None: ...


class Exchange:
    """It has a context of its own, so that it can answer while the application makes no call.

    A request is a notification whose first byte says what it asks for.
    """

    def __init__(self, agent: Agent, port: int | None) -> None:
        self.context, _ = open_context(port)
        self._agent = weakref.ref(agent)
        self._peers: dict[str, yonder.Peer] = {}
        self.context.on_notification(self._serve)

    def send(self, host: str, port: int, request: bytes) -> None:
        if not host:
            raise unsupported("etcd, so this call needs a peer's ip_addr")
        address = address_of(host, port)
        try:
            if address not in self._peers or self._peers[address].wait_for_disconnect(0):
                self._peers[address] = self.context.connect(address)
            self._peers[address].notify(request).wait()
        except yonder.Error as error:
            raise translated(error) from error

    def _serve(self, request: yonder.Notification) -> None:
        kind, body = request.message[:1], request.message[1:]
        if (agent := self._agent()) is None:
            return
        try:
            if kind == FETCH:
                request.sender.notify(LOAD + agent.get_agent_metadata())
            elif kind == LOAD:
                agent.add_remote_agent(body)
            elif kind == FORGET:
                agent.remove_remote_agent(body)
        except (nixlError, UnicodeError) as error:
            logger.error("cannot take the metadata from %s: %s", request.sender.address, error)
