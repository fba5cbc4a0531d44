"""What an agent and its handles have in common."""

import threading
import weakref
from typing import Protocol

import yonder
from yonder.nixl._errors import nixlError, nixlRemoteDisconnectError, translated
from yonder.nixl._listening import logger
from yonder.nixl._lists import DescriptorList
from yonder.nixl._memory_map import Range
from yonder.nixl._metadata import Metadata
from yonder.nixl._notifications import Mailbox
from yonder.nixl._registry import Registry
from yonder.nixl._remotes import Link, Remote, Remotes


class Holder(Protocol):
    """A table or a batch, which keeps the registrations of its local memory."""

    local_ranges: frozenset[Range]

    def let_go(self) -> None: ...


class Shared:
    """It has no reference to the agent, so that the agent closes as soon as it is dropped."""

    def __init__(self, context: yonder.Context, name: str, has_telemetry: bool) -> None:
        self.name = name
        self.has_telemetry = has_telemetry
        self.lock = threading.RLock()
        self.registry = Registry(context)
        self.mailbox = Mailbox(context, name)
        self.remotes = Remotes(context, self.mailbox)
        self.epoch = 0
        """It grows whenever a handle may have become stale."""
        self.holders: weakref.WeakSet[Holder] = weakref.WeakSet()
        self.polled = 0
        """The id of the handle that was polled last."""
        self.polled_since = self.polled_at = 0.0
        self._running: dict[yonder.Transfer, frozenset[Range]] = {}
        self._next_sweep = 0
        self._logged_paths: dict[str, int] = {}

    def watch(self, transfer: yonder.Transfer, ranges: frozenset[Range]) -> None:
        if len(self._running) >= self._next_sweep:
            self._running = {one: used for one, used in self._running.items() if not one.done()}
            self._next_sweep = 2 * len(self._running) + 16
        self._running[transfer] = ranges

    def deregister(self, descs: DescriptorList) -> None:
        """The caller may free the memory next, so the transfers that use it end first."""
        with self.lock:
            unused = self.registry.remove(descs)
            self.epoch += 1
            ranges = {entry.range for entry in unused}
            users = [one for one, used in self._running.items() if not ranges.isdisjoint(used)]
            if loopback := self.remotes.by_name.get(self.name):
                for one in ranges:
                    loopback.link.openings.pop(one.serial, None)
            # Other memory may get the same address, and must not get the old registration.
            for holder in self.holders:
                if not ranges.isdisjoint(holder.local_ranges):
                    holder.let_go()
        for transfer in users:
            transfer.cancel()
        for transfer in users:
            transfer.wait_for(None)
        self.registry.close(unused)

    def add(self, metadata: Metadata) -> None:
        with self.lock:
            self.epoch += 1
            try:
                self.remotes.add(metadata)
            except yonder.Error as error:
                raise translated(error) from error

    def remove(self, remote: Remote) -> None:
        with self.lock:
            self.remotes.remove(remote)
            self.epoch += 1

    def log_path(self, remote: Remote, path: yonder.Path) -> None:
        """Each run of an agent gets one line, however often it is added."""
        remote.has_logged_path = True
        if self._logged_paths.get(remote.name) != remote.identity:
            self._logged_paths[remote.name] = remote.identity
            ends = self.name, remote.name, remote.address
            logger.info("the path from the agent %r to %r at %s is %s", *ends, path)

    def failure(self, remote: Remote, link: Link, error: yonder.Error) -> nixlError:
        """Frameworks expect that a lost agent is forgotten, and then add it again."""
        failure = translated(error)
        if link.connecting.error or (link.peer.connected and link.peer.identity != remote.identity):
            cause = link.connecting.error or "another process has its address now"
            failure = nixlRemoteDisconnectError(f"cannot reach the agent {remote.name!r}: {cause}")
        if isinstance(failure, nixlRemoteDisconnectError) and link is remote.link:
            self.remove(remote)
        return failure
