"""The agents that have been added, and the connections to them."""

import base64
import binascii
import contextlib
import threading

import yonder
from yonder.nixl._errors import nixlMismatchError, nixlNotAllowedError, nixlNotFoundError
from yonder.nixl._memory_map import MemoryMap, Range
from yonder.nixl._metadata import Metadata, this_loopback
from yonder.nixl._notifications import Mailbox

# Ray removes an agent and adds it again whenever its metadata changes.
_LINGER_SECONDS = 1.0


class Link:
    """One connection to an agent. Nothing here waits for it."""

    def __init__(self, context: yonder.Context, address: str) -> None:
        self.connecting = context.connect_async(address)
        self.peer = self.connecting.early()
        self.openings: dict[int, yonder.Opening[yonder.RemoteRegion]] = {}
        self.is_introduced = False

    def is_lost(self) -> bool:
        return self.peer.wait_for_disconnect(0)

    def open(self, remote: Range) -> yonder.Opening[yonder.RemoteRegion]:
        known = self.openings.get(remote.serial)
        if known is None or isinstance(known.error, yonder.DeadlineError):
            try:
                descriptor = yonder.Descriptor.from_bytes(base64.b64decode(remote.descriptor))
            except (binascii.Error, yonder.Error) as error:
                raise nixlMismatchError(f"the metadata is damaged: {error}") from error
            self.openings[remote.serial] = self.peer.open_async(descriptor)
        return self.openings[remote.serial]


class Remote:
    """One run of an agent, from its being added until its being removed."""

    def __init__(self, metadata: Metadata, link: Link) -> None:
        self.name, self.identity, self.address = metadata.agent, metadata.identity, metadata.address
        self.memory = MemoryMap(f"the metadata of the agent {self.name!r}")
        self.link = link
        self.is_added = True
        self.has_logged_path = False
        self._complete_version = 0

    def take(self, metadata: Metadata) -> None:
        """Metadata may come in any order, and an old one must not bring back what is gone."""
        for one in metadata.ranges:
            if one.serial > self._complete_version and one.serial not in self.memory.ranges:
                self.memory.add(one)
        if metadata.complete and metadata.version > self._complete_version:
            self._complete_version = metadata.version
            for serial in self.memory.ranges.keys() - {one.serial for one in metadata.ranges}:
                if serial <= metadata.version:
                    self.memory.remove(serial)
                    self.link.openings.pop(serial, None)

    def require_added(self) -> None:
        if not self.is_added:
            raise nixlNotFoundError(
                f"the agent {self.name!r} was removed, lost or restarted after this was prepared"
            )


class Remotes:
    """The added agents, by name. The lock of the agent that has added them guards this object."""

    def __init__(self, context: yonder.Context, mailbox: Mailbox) -> None:
        self.by_name: dict[str, Remote] = {}
        self._context = context
        self._mailbox = mailbox
        self._loopback = this_loopback()
        self._lingering: dict[int, Link] = {}
        self._timer: threading.Timer | None = None

    def add(self, metadata: Metadata) -> Remote:
        if metadata.loopback and metadata.loopback != self._loopback:
            raise nixlNotAllowedError(
                f"the agent {metadata.agent!r} is on another host or in another container, and "
                "listens only on its own loopback, because YONDER_TOKEN is not set there; give "
                "both sides the same YONDER_TOKEN"
            )
        remote = self.by_name.get(metadata.agent)
        if remote is None or remote.identity != metadata.identity:
            link = self._lingering.pop(metadata.identity, None)
            if remote is not None:
                self.remove(remote)
            remote = Remote(metadata, link or Link(self._context, metadata.address))
            self.by_name[remote.name] = remote
        if remote.link.is_lost():
            remote.link = Link(self._context, remote.address)
        remote.take(metadata)
        return remote

    def find(self, name: str) -> Remote:
        if name not in self.by_name:
            raise nixlNotFoundError(f"the agent {name!r} has not been added, or has been lost")
        return self.by_name[name]

    def link_to(self, remote: Remote) -> Link:
        """A connection that was lost while idle, say to a long pause, is made again once."""
        if remote.is_added and remote.link.peer.connected:
            return remote.link
        remote.require_added()
        if remote.link.is_lost() and remote.link.connecting.error is None:
            remote.link = Link(self._context, remote.address)
        return remote.link

    def introduce(self, remote: Remote, link: Link) -> None:
        """Call this before a notification is sent."""
        if not link.is_introduced:
            self._mailbox.introduce(link.peer, remote.identity)
            link.is_introduced = True

    def remove(self, remote: Remote) -> None:
        """Its transfers run on, and keep the connection open for as long."""
        if not remote.is_added:
            return
        remote.is_added = False
        del self.by_name[remote.name]
        remote.link.openings = {}
        self._lingering[remote.identity] = remote.link
        if self._timer is None or not self._timer.is_alive():
            self._timer = threading.Timer(_LINGER_SECONDS, self._stop_lingering)
            self._timer.daemon = True
            with contextlib.suppress(RuntimeError):  # The interpreter is ending.
                self._timer.start()

    def _stop_lingering(self) -> None:
        self._timer = None
        self._lingering = {}
