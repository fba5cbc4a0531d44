"""The side that offers weights, which is a publisher or a relay.

A reader takes a lease before it reads, and gives it back afterwards. If a lease is not given back,
the regions are closed before the tensors change. So a read that succeeds has the leased version.
"""

import collections
import secrets
import threading
from typing import NamedTuple

from yonder._context import Context
from yonder._errors import ArgumentError
from yonder._operations import wait_intervals
from yonder._peer import Peer
from yonder._regions import Regions
from yonder.weights._holdings import Holdings, logger
from yonder.weights._mailbox import Mailbox, Message, answer, region_name

WITHDRAW_SECONDS = 60.0
_RELAYS_TO_TRY = 8


class _Request(NamedTuple):
    peer: Peer
    message: Message

    def answer(self, kind: str, **fields: object) -> None:
        answer(self.peer, self.message, kind, **fields)


class _Exposure(NamedTuple):
    name: str
    holdings: Holdings
    regions: Regions


class Source:
    """Its owner makes one call at a time. Readers are answered on the mailbox's thread."""

    def __init__(self, context: Context, name: str, role: str) -> None:
        self._mailbox = Mailbox.of(context)
        if not context.address:
            raise ArgumentError(f"{role} needs a context that listens: Context('HOST:PORT')")
        self.name, self._context = name, context
        self._exposure: _Exposure | None = None
        self._changed = threading.Condition()
        self._offer: Message | None = None
        self._waiting: dict[str, _Request] = {}
        self._leases: dict[str, _Request] = {}
        self._relays: dict[str, collections.deque[list[object]]] = {}
        self._is_closed = False
        # Readers look for this region before they send anything, so the handler must be ready.
        if not self._mailbox.add(name, self._receive):
            raise ArgumentError(f"the context has {role} named {name!r} already", "already_exists")
        self._marker = context.expose(region_name(name), bytes(1))

    def offer(self, holdings: Holdings, version: int, ready: int | None = None) -> None:
        """Call it while withdrawn. A relay says how many of its waves are `ready`."""
        if self._is_closed:
            raise ArgumentError("the Publisher has been closed")
        exposure = self._expose(holdings)
        holdings.synchronize()
        with self._changed:
            self._offer = {"version": version, "ready": ready}
            self._offer |= {"exposure": exposure.name, "layout": holdings.layout.digest}
            self._relays.clear()
            waiting, self._waiting = self._waiting, {}
            for request in waiting.values():
                if request.peer.connected:
                    self._acquire(request)

    def _expose(self, holdings: Holdings) -> _Exposure:
        if not self._exposure or self._exposure.holdings is not holdings:
            self.release()
            name, layout = secrets.token_hex(8), holdings.layout
            arrays = {
                str(row): holdings.tensors[row]
                for row in set(layout.region.tolist())
                if holdings.arrays[row].size
            }
            prefix = region_name(self.name, name, "")
            regions = self._context.expose_all(
                arrays | {"layout": layout.to_bytes()}, prefix=prefix
            )
            self._exposure = _Exposure(name, holdings, regions)
        return self._exposure

    def advance(self, ready: int) -> None:
        with self._changed:
            if self._offer:
                self._offer["ready"] = ready
                for lease in self._leases.values():
                    lease.answer("ready", ready=ready)

    def withdraw(self, timeout: float | None) -> int:
        """Returns how many living readers it has cut off."""

        def holders() -> list[str]:
            return [lease.peer.address for lease in self._leases.values() if lease.peer.connected]

        with self._changed:
            self._recall()
            for part in wait_intervals(timeout):
                if self._changed.wait_for(lambda: not holders(), part):
                    break
            late, lost = holders(), bool(self._leases)
        if lost:
            self.release()
        if late:
            logger.warning("cut off the readers at %s after %s s", ", ".join(late), timeout)
        with self._changed:
            self._leases.clear()
        return len(late)

    def stop(self) -> None:
        """Tells a relay's readers that no more waves will come, and does not wait."""
        with self._changed:
            self._recall()

    def _recall(self) -> None:
        if self._offer:
            self._offer = None
            for lease in self._leases.values():
                lease.answer("recalled")

    def release(self) -> None:
        """Call it while withdrawn. It lets go of the tensors."""
        if self._exposure:
            self._exposure.regions.close()
            self._exposure = None

    def close(self) -> None:
        """Call it while withdrawn."""
        with self._changed:
            if self._is_closed:
                return
            self._is_closed = True
            for request in self._waiting.values():
                request.answer("refused")
            self._waiting.clear()
        self.release()
        self._marker.close()
        self._mailbox.remove(self.name)

    def _receive(self, peer: Peer, message: Message) -> None:
        # A bad number must fail here, and not later in the trainer's own call.
        request = _Request(peer, message | {"version": int(message.get("version", 0))})
        with self._changed:
            if message["kind"] == "join":
                self._join(request)
                return
            # A link has one request at a time, so a new one also gives up the last.
            self._waiting.pop(message["link"], None)
            if self._leases.pop(message["link"], None):
                self._changed.notify_all()
            if message["kind"] == "acquire":
                self._acquire(request)

    def _acquire(self, request: _Request) -> None:
        wanted, is_exact = request.message["version"], request.message["exactly"]
        offer = self._offer
        if offer and (offer["version"] == wanted if is_exact else offer["version"] >= wanted):
            self._leases[request.message["link"]] = request
            request.answer("granted", **offer)
        elif is_exact or self._is_closed:
            request.answer("refused")
        else:
            self._waiting[request.message["link"]] = request
            request.answer("queued")

    def _join(self, request: _Request) -> None:
        """Tells a relay of only the earlier relays with its layout, so chains have no cycles."""
        if request.message["link"] not in self._leases:
            request.answer("joined", relays=[])
            return
        layout = request.message["layout"]
        chain = self._relays.setdefault(layout, collections.deque(maxlen=_RELAYS_TO_TRY))
        request.answer("joined", relays=list(reversed(chain)))
        chain.append(request.message["relay"])
