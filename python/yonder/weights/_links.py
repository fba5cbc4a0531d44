"""A reader's connections to its sources, and its leases there."""

import contextlib
import itertools
import queue
import secrets
import time
import weakref
from collections.abc import Callable, Iterator, Sequence

from yonder._context import Context
from yonder._errors import DeadlineError, Error, NotFoundError, PeerError
from yonder._operations import SIGNAL_INTERVAL, Opening, wait_intervals
from yonder._peer import Peer
from yonder._regions import RemoteRegion
from yonder._transfers import Transfer
from yonder.weights._deadline import Deadline
from yonder.weights._holdings import logger
from yonder.weights._layout import Layout
from yonder.weights._mailbox import Mailbox, Message, region_name, send

_RETRY_SECONDS = 0.1
_TRIES_IN_SILENCE = 100
_RELEASE_SECONDS = 0.1


class Link:
    """A connection to the source `name`. `grant` is the source's answer while it gives a lease."""

    peer: Peer
    layout: Layout

    def __init__(self, address: str, name: str, role: str) -> None:
        self.address, self.name, self._role = address, name, role
        self.is_open = False
        self.connection_id = ""
        """It is new for each connection, so a late message on an old one cannot end a lease."""
        self.lease = 0
        self.grant: Message = {}
        self.is_recalled = False
        self.digest = self._exposure = ""
        self._regions: dict[int, RemoteRegion] = {}

    def __str__(self) -> str:
        return f"the {self._role} at {self.address}"

    def explain(self, error: Error) -> Error:
        """Says in the user's terms why a call to this source has failed."""
        if isinstance(error, NotFoundError):
            return NotFoundError(f"{self} has withdrawn the version", "region_closed")
        if isinstance(error, DeadlineError):
            return DeadlineError(f"the time ran out while waiting for {self}", error.code)
        return type(error)(f"{self}: {error}", error.code)

    def region(self, which: object) -> str:
        return region_name(self.name, self.grant["exposure"], which)

    def start_opening(
        self, numbers: list[int], deadline: Deadline
    ) -> Callable[[], list[RemoteRegion]]:
        """Returns a function that waits for the regions. They stay open for later versions."""
        if self._exposure != self.grant["exposure"]:
            self._exposure, self._regions = self.grant["exposure"], {}
        prefix, regions = self.region(""), self._regions
        new = [number for number in numbers if number not in regions]
        opening = self.peer.open_all_async([f"{prefix}{n}" for n in new]) if new else None

        def finish() -> list[RemoteRegion]:
            if opening:
                regions.update(zip(new, opening.wait(deadline.left()), strict=True))
            return [regions[number] for number in numbers]

        return finish

    def close(self) -> None:
        if self.is_open:
            self.peer.close()
        self.is_open, self.grant, self._exposure, self._regions = False, {}, "", {}


@contextlib.contextmanager
def blaming(link: Link) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise link.explain(error) from None


class Links:
    """Sources that are leased together. One thread uses it at a time."""

    def __init__(self, context: Context) -> None:
        self._context, mailbox = context, Mailbox.of(context)
        self._name = secrets.token_hex(8)
        # A SimpleQueue can wait for ever if its timeout runs out as the wait begins.
        self._answers: queue.Queue[Message] = queue.Queue()
        self._next_check = Deadline(0)
        # The handler must not hold this object, or a dropped subscriber would keep its connections.
        put = self._answers.put
        mailbox.add(self._name, lambda _, message: put(message))
        self._remove_handler = weakref.finalize(self, mailbox.remove, self._name)
        self._is_interrupted = False
        self._lease_numbers = itertools.count(1)
        self._by_lease: dict[int, Link] = {}
        self._queued: set[Link] = set()
        self._relays: list[list[object]] | None = None
        self.all: Sequence[Link] = ()

    def connect(self, deadline: Deadline, patience: Deadline) -> None:
        """A context that has no such source yet gets until `patience` to make it."""
        self._require_running()
        closed = [link for link in self.all if not (link.is_open and link.peer.connected)]
        with contextlib.ExitStack() as unfinished:
            attempts = []
            for link in closed:
                link.close()
                with blaming(link):
                    connecting = self._context.connect_async(link.address)
                    peer = unfinished.enter_context(connecting).early()
                    attempts.append((link, peer, peer.open_async(region_name(link.name))))
            for link, peer, opening in attempts:
                self._await_marker(link, peer, opening, deadline, patience)
                link.peer, link.connection_id, link.is_open = peer, secrets.token_hex(8), True

    def _await_marker(
        self,
        link: Link,
        peer: Peer,
        opening: Opening[RemoteRegion],
        deadline: Deadline,
        patience: Deadline,
    ) -> None:
        """A message that came before the source would land in the application's inbox."""
        complaint = f"{link} has nothing named {link.name!r}"
        for tries in itertools.count(1):
            if not (opening.wait_for(deadline.left()) and isinstance(opening.error, NotFoundError)):
                break
            if (left := patience.left()) is not None and left < 2 * _RETRY_SECONDS:
                raise NotFoundError(complaint, "not_found")
            if tries == _TRIES_IN_SILENCE:
                logger.warning("%s so far", complaint)
            time.sleep(_RETRY_SECONDS)
            self._require_running()
            opening = peer.open_async(region_name(link.name))
        with blaming(link):
            opening.wait(deadline.left()).close()

    def _require_running(self) -> None:
        if self._is_interrupted:
            raise PeerError("the Subscriber has been closed", "disconnected")

    def _send(self, link: Link, kind: str, **fields: object) -> Transfer | None:
        sender = {"from": self._name, "link": link.connection_id, "lease": link.lease}
        return send(link.peer, {"to": link.name, **sender, "kind": kind, **fields})

    def _ask(self, link: Link, version: int, exactly: bool) -> None:
        """Asks for a new lease, which also gives back any lease that the link has."""
        self._by_lease.pop(link.lease, None)
        link.lease, link.grant, link.is_recalled = next(self._lease_numbers), {}, False
        self._by_lease[link.lease] = link
        self._queued.discard(link)
        self._send(link, "acquire", version=version, exactly=exactly)

    def _take_answer(self, deadline: Deadline, lacking: Callable[[], str]) -> Link | None:
        """Waits for an answer, and returns the link that it has changed."""
        for part in wait_intervals(deadline.left()):
            # These checks go by the clock, because one busy source can keep the queue full.
            if self._next_check.has_passed():
                self._require_connections()
                if deadline.has_passed():
                    break
            with contextlib.suppress(queue.Empty):
                return self._apply(self._answers.get(timeout=part))
        self._require_connections()
        raise DeadlineError(f"{lacking()} within {deadline.timeout:g} s", "timed_out")

    def _require_connections(self) -> None:
        self._next_check = Deadline(SIGNAL_INTERVAL)
        for link in self.all:
            if not link.peer.connected:
                raise PeerError(f"the connection to {link} was lost", "disconnected")

    def _apply(self, answer: Message) -> Link | None:
        if not (link := self._by_lease.get(answer["lease"])):
            return None
        match answer["kind"]:
            case "granted":
                link.grant = answer
                self._queued.discard(link)
            case "queued":
                self._queued.add(link)
            case "ready":
                link.grant["ready"] = answer["ready"]
            case "recalled":
                link.is_recalled = True
            case "joined":
                self._relays = answer["relays"]
            case "refused":
                link.close()
                raise PeerError(f"{link} has closed", "disconnected")
        return link

    def lease(self, version: int, exactly: bool, deadline: Deadline, patience: Deadline) -> int:
        """Waits until all sources give the same version, and returns it.

        `patience` counts only once a source has said that it lacks the version.
        """
        lacking = set(self.all)
        for link in self.all:
            self._ask(link, version, exactly)

        def describe() -> str:
            first, *rest = sorted(map(str, self._queued or lacking))
            others = f" and {len(rest)} more" if rest else ""
            return f"version {version} or later did not come from {first}{others}"

        while lacking:
            changed = self._take_answer(patience if self._queued else deadline, describe)
            if not changed or not changed.grant:
                continue
            lacking.discard(changed)
            # A rank that waits for its lease could keep the others from ever publishing.
            stale = [changed] if changed.is_recalled or changed.grant["version"] < version else []
            if not stale and changed.grant["version"] > version:
                version = changed.grant["version"]
                stale = [link for link in self.all if link.grant and link is not changed]
            for link in stale:
                lacking.add(link)
                self._ask(link, version, exactly)
        self._read_layouts(deadline)
        return version

    def _read_layouts(self, deadline: Deadline) -> None:
        changed = [link for link in self.all if link.digest != link.grant["layout"]]
        openings, reads = [], []
        for link in changed:
            with blaming(link):
                openings.append(link.peer.open_async(link.region("layout")))
        for link, opening in zip(changed, openings, strict=True):
            with blaming(link), opening.wait(deadline.left()) as remote:
                encoded = bytearray(remote.size)
                reads.append((encoded, remote.read(encoded, 0)))
        for link, (encoded, read) in zip(changed, reads, strict=True):
            with blaming(link):
                read.wait(deadline.left())
                link.layout, link.digest = Layout.from_bytes(encoded), link.grant["layout"]

    def join(self, layout: str, relay: list[object], deadline: Deadline) -> list[list[object]]:
        """Returns the earlier relays, latest first. All readers ask the same publisher."""
        link = min(self.all, key=lambda link: link.peer.identity)
        self._relays = None
        self._send(link, "join", layout=layout, relay=relay)
        while self._relays is None:
            self._take_answer(deadline, lambda: f"{link} did not answer")
        return self._relays

    def has_wave(self, wave: int, deadline: Deadline | None) -> bool:
        """Whether the one source, a relay, has that wave. With a deadline, it waits until so."""
        (link,) = self.all
        while not self._answers.empty():
            self._apply(self._answers.get())
        while deadline and link.grant["ready"] <= wave:
            if link.is_recalled:
                raise PeerError(f"{link} has stopped", "disconnected")
            self._take_answer(deadline, lambda: f"{link} had nothing new")
        return bool(link.grant["ready"] > wave)

    def release(self) -> None:
        """Call it only when no transfer is running."""
        sent = [self._send(link, "release") for link in self._by_lease.values() if link.is_open]
        self._by_lease.clear()
        self._queued.clear()
        # If the process ended with these unsent, the sources would have to close their regions.
        deadline = Deadline(_RELEASE_SECONDS)
        for transfer in filter(None, sent):
            transfer.wait_for(deadline.left())

    def interrupt(self) -> None:
        """Any thread may call this. It ends the call that is under way, and fails later ones."""
        self._is_interrupted = True
        for link in self.all:
            if link.is_open:
                link.peer.close()

    def close(self) -> None:
        self._remove_handler()
        for link in self.all:
            link.close()
