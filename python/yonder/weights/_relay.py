"""Readers with the same layout form a chain, in which each passes on every wave that it gets."""

import contextlib
import secrets
from collections.abc import Generator
from typing import Any

from yonder._context import Context
from yonder._errors import Error
from yonder.weights._deadline import Deadline
from yonder.weights._holdings import Holdings, logger
from yonder.weights._links import Link
from yonder.weights._mover import Mover
from yonder.weights._plan import CONVERTED_WAVE_BYTES
from yonder.weights._route import Route
from yonder.weights._source import Source

_WAVES = 256
"""Each reader of a chain ends one wave after the one before it."""
_LEAST_WAVE_BYTES = 256 << 10
_ANSWER_SECONDS = 5.0
_STALL_SECONDS = 30.0
"""A frozen relay loses its connections sooner than this, so only its own reader goes round it."""
_GRACE_SECONDS = 1.0


def wave_bytes_for(size: int) -> int:
    """Waves are the same whether or not a reader has to convert them."""
    return min(max(size // _WAVES, _LEAST_WAVE_BYTES), CONVERTED_WAVE_BYTES)


class Relay:
    def __init__(self, context: Context) -> None:
        self.source = Source(context, f"relay {secrets.token_hex(8)}", "a relay")
        self._address = context.address
        self._upstream = Route(context)

    def make_way(self, deadline: Deadline) -> None:
        """Whoever still reads the last version can finish elsewhere, or has been given up."""
        self.source.withdraw(deadline.at_most(_GRACE_SECONDS).left())

    def join(self, publishers: Route, holdings: Holdings, deadline: Deadline) -> list[Any]:
        """Offers the holdings, with no wave ready, and returns the relays to read from."""
        self.make_way(deadline)
        # The ticket stands for this one pull, so nobody takes a later one for it.
        ticket = secrets.randbits(53)
        self.source.offer(holdings, ticket, ready=0)
        entry = [self._address, self.source.name, ticket]
        relays = publishers.links.join(holdings.layout.digest, entry, deadline)
        return [relay for relay in relays if relay[1] != self.source.name]

    def run(
        self, relays: list[Any], direct: Mover, deadline: Deadline
    ) -> Generator[int, None, None]:
        """Like `Mover.run`. It takes the waves from each relay in turn, and last from `direct`."""
        holdings, links, done = direct.holdings, self._upstream.links, 0

        def gate(wave: int, waits: bool) -> bool:
            return links.has_wave(wave, deadline.at_most(_STALL_SECONDS) if waits else None)

        for relay in [*relays, None]:
            if done == len(direct.plan.wave_ends):
                return
            try:
                if relay:
                    self._lease(relay, deadline.at_most(_ANSWER_SECONDS))
                    wave_bytes = wave_bytes_for(holdings.layout.size)
                    waves = self._upstream.mover(holdings, wave_bytes, deadline).run(
                        done, gate, deadline
                    )
                else:
                    waves = direct.run(done, None, deadline)
                with contextlib.closing(waves):
                    for done in waves:
                        self.source.advance(done)
                        yield done
            except Error as error:
                if not relay or deadline.has_passed():
                    raise
                logger.info("going round a relay: %s", error)
            finally:
                links.release()

    def _lease(self, relay: list[Any], deadline: Deadline) -> None:
        address, name, ticket = relay
        links = self._upstream.links
        if [link.name for link in links.all] != [name]:
            for link in links.all:
                link.close()
            links.all = [Link(address, name, "relay")]
        links.connect(deadline, Deadline(0))
        links.lease(ticket, True, deadline, deadline)

    def interrupt(self) -> None:
        self._upstream.links.interrupt()

    def release(self) -> None:
        self.source.release()
        self._upstream.forget_memory()

    def close(self) -> None:
        self.source.close()
        self._upstream.close()
