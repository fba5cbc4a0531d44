"""NIXL's agent, with its names and arguments. docs/frameworks.md lists the differences."""

import atexit
import enum
import pickle
import weakref
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy

import yonder
from yonder.nixl import _bindings as nixlBind
from yonder.nixl._bindings import DEFAULT_COMM_PORT
from yonder.nixl._errors import (
    nixlInvalidParamError,
    nixlNotFoundError,
    unsupported,
)
from yonder.nixl._exchange import FETCH, FORGET, LOAD, Exchange
from yonder.nixl._listening import logger, open_context, set_up_log, setting
from yonder.nixl._lists import (
    MEMORY_TYPES,
    as_rows,
    deserialize,
    make_list,
    nixlRegDList,
    nixlXferDList,
    parse_memory_type,
)
from yonder.nixl._memory_map import Range
from yonder.nixl._metadata import Metadata, this_loopback
from yonder.nixl._notifications import Notifications
from yonder.nixl._plans import (
    nixl_prepped_dlist_handle,
    plan_from_lists,
    plan_from_prepared,
    require_paired,
)
from yonder.nixl._remotes import Remote
from yonder.nixl._shared import Shared
from yonder.nixl._sides import Side
from yonder.nixl._transfers import nixl_xfer_handle, nixlXferTelemetry

__all__ = [
    "DEFAULT_COMM_PORT",
    "nixlBind",
    "nixl_agent",
    "nixl_agent_config",
    "nixl_backend_handle",
    "nixl_prepped_dlist_handle",
    "nixl_thread_sync_t",
    "nixl_xfer_handle",
]

Names = Sequence[str]
nixl_backend_handle = int

# Each of these names means Yonder, which chooses its provider itself.
_BACKENDS = ("UCX", "LIBFABRIC")
_TRUE_WORDS = ("1", "y", "yes", "on", "true", "enable")


class nixl_thread_sync_t(enum.Enum):
    """NIXL's locking modes. They have no effect, because an agent is always thread-safe."""

    NIXL_THREAD_SYNC_NONE = 0
    NIXL_THREAD_SYNC_STRICT = 1
    NIXL_THREAD_SYNC_RW = 2
    NIXL_THREAD_SYNC_DEFAULT = 0


class nixl_agent_config:
    """The settings of a `nixl_agent`.

    `enable_listen_thread` makes the agent exchange metadata on `listen_port`. `capture_telemetry`
    turns on `nixl_agent.get_xfer_telemetry`. Each of `backends` is "UCX" or "LIBFABRIC", and both
    mean Yonder. The other settings have no effect; YONDER_LANES chooses the number of threads.
    """

    def __init__(
        self,
        enable_prog_thread: bool = True,
        enable_listen_thread: bool = False,
        listen_port: int = DEFAULT_COMM_PORT,
        capture_telemetry: bool = False,
        num_threads: int = 0,
        backends: Names = ("UCX",),
        sync_mode: nixl_thread_sync_t | None = None,
    ) -> None:
        self.enable_pthread = enable_prog_thread
        self.enable_listen = enable_listen_thread
        self.port = listen_port
        self.capture_telemetry = capture_telemetry
        self.num_threads = num_threads
        self.backends = list(backends)
        self.sync_mode = sync_mode


def _require_backends(backends: Names | None) -> None:
    for backend in backends or ():
        if backend not in _BACKENDS:
            raise unsupported(f"the back end {backend!r}, but only {' and '.join(_BACKENDS)}")


def _text(name: str | bytes) -> str:
    """NIXL returns an added agent's name as bytes, and takes either form."""
    return name.decode() if isinstance(name, bytes) else name


def _is_write(operation: str) -> bool:
    if operation not in ("READ", "WRITE"):
        raise KeyError(f"the operation is READ or WRITE, not {operation!r}")
    return operation == "WRITE"


def _close(shared: Shared, contexts: list[yonder.Context]) -> None:
    shared.mailbox.flush()
    for context in contexts:
        context.close()


class nixl_agent:
    """One named participant, which registers memory and transfers to and from other agents.

    The usual order is `register_memory`, `get_agent_metadata` on one side and `add_remote_agent` on
    the other, `initialize_xfer`, `transfer`, and `check_xfer_state` until that returns "DONE".

    An agent is thread-safe. It listens from the start, and closes once neither the agent nor any of
    its transfer handles is in use. Its attribute `context` is its `yonder.Context`, which has the
    metrics. A `backends` argument may name "UCX" or "LIBFABRIC", and changes nothing.
    """

    def __init__(
        self,
        agent_name: str,
        nixl_conf: nixl_agent_config | None = None,
        instantiate_all: bool = False,
    ) -> None:
        if not agent_name:
            raise ValueError("an agent needs a name")
        config = nixl_conf or nixl_agent_config(backends=_BACKENDS[: 2 if instantiate_all else 1])
        self.name = _text(agent_name)
        """The name by which other agents know this agent."""
        self.notifs: Notifications = {}
        """The notifications that `update_notifs` has collected, by the sender's name."""
        self.nixl_mems = MEMORY_TYPES
        self.backends: dict[str, nixl_backend_handle] = {}
        for backend in config.backends:
            self.create_backend(backend)
        set_up_log()
        self.context, is_confined = open_context(0)
        self._loopback = this_loopback() if is_confined else ""
        wants_telemetry = setting("NIXL_TELEMETRY_ENABLE").lower() in _TRUE_WORDS
        self._shared = Shared(self.context, self.name, config.capture_telemetry or wants_telemetry)
        self._contexts = [self.context]
        # This has to run before Yonder's own handler closes all contexts.
        atexit.register(weakref.finalize(self, _close, self._shared, self._contexts))
        self._exchange: Exchange | None = None
        if config.enable_listen:
            self._open_exchange(config.port or DEFAULT_COMM_PORT)
        logger.info(
            "the agent %r runs on Yonder %s, at %s%s",
            self.name,
            yonder.__version__,
            self.context.address,
            "; other hosts cannot reach it, because YONDER_TOKEN is not set" if is_confined else "",
        )

    def get_plugin_list(self) -> list[str]:
        """Returns the names of the back ends, "UCX" and "LIBFABRIC". Both mean Yonder."""
        return list(_BACKENDS)

    def get_plugin_mem_types(self, backend: str) -> list[str]:
        """Returns "DRAM_SEG" and "VRAM_SEG", or an empty list for an unknown back end."""
        return ["DRAM_SEG", "VRAM_SEG"] if backend in _BACKENDS else []

    def get_plugin_params(self, backend: str) -> dict[str, str]:
        """Returns an empty dictionary, because the back ends have no parameters."""
        return {}

    def get_backend_mem_types(self, backend: str) -> list[str]:
        """Like `get_plugin_mem_types`, but only for a back end that this agent has created."""
        return self.get_plugin_mem_types(backend) if backend in self.backends else []

    get_backend_params = get_plugin_params

    def create_backend(self, backend: str, initParams: dict[str, str] | None = None) -> None:
        """Notes "UCX" or "LIBFABRIC" as a back end of this agent. `initParams` has no effect."""
        _require_backends([backend])
        self.backends[backend] = 1 + _BACKENDS.index(backend)

    def get_reg_descs(self, descs: Any, mem_type: str | None = None) -> nixlRegDList:
        """Makes a list to register. It takes what `get_xfer_descs` does, with tuples of four."""
        return make_list(nixlRegDList, descs, mem_type)

    def get_xfer_descs(self, descs: Any, mem_type: str | None = None) -> nixlXferDList:
        """Makes a list to transfer from one contiguous tensor, several, or raw ranges.

        Raw ranges are tuples of an address, a size and a device number, or a NumPy array with those
        three columns. They need the `mem_type` "DRAM" for host memory or "VRAM" for a GPU's.
        """
        return make_list(nixlXferDList, descs, mem_type)

    def get_serialized_descs(self, descs: Any) -> bytes:
        """Returns a descriptor list as bytes, to send to another process."""
        return pickle.dumps(descs)

    def deserialize_descs(self, serialized_descs: bytes) -> Any:
        """Decodes the result of `get_serialized_descs`. The bytes cannot make it run code."""
        return deserialize(serialized_descs)

    def register_memory(
        self, reg_list: Any, mem_type: str | None = None, backends: Names = ()
    ) -> nixlRegDList:
        """Lets transfers and other agents use this memory, and returns the list of its ranges.

        The arguments are as for `get_reg_descs`. The memory must stay allocated until it is
        deregistered. Other agents learn of it only from metadata that you get after this call.
        """
        _require_backends(backends)
        descs = self.get_reg_descs(reg_list, mem_type)
        with self._shared.lock:
            self._shared.registry.add(descs)
        return descs

    def deregister_memory(self, dereg_list: nixlRegDList, backends: Names = ()) -> None:
        """Undoes `register_memory`, and cancels this agent's transfers that use the memory.

        Once it has returned, neither another agent nor a transfer of this agent touches the memory.
        """
        _require_backends(backends)
        self._shared.deregister(self.get_reg_descs(dereg_list))

    def _metadata(self, ranges: list[Range], complete: bool) -> Metadata:
        context, version = self.context, self._shared.registry.version
        return Metadata(
            self.name, context.identity, context.address, self._loopback, version, complete, ranges
        )

    def get_agent_metadata(self) -> bytes:
        """Returns this agent's name, address and registered ranges, for `add_remote_agent`."""
        with self._shared.lock:
            ranges = list(self._shared.registry.memory.ranges.values())
            return self._metadata(ranges, True).to_bytes()

    def get_partial_agent_metadata(
        self, descs: nixlRegDList, inc_conn_info: bool = False, backends: Names = ()
    ) -> bytes:
        """Like `get_agent_metadata`, but with only the registered ranges in `descs`.

        The agent's address is always included, whatever `inc_conn_info` says.
        """
        _require_backends(backends)
        with self._shared.lock:
            return self._metadata(self._shared.registry.find(descs), False).to_bytes()

    def add_remote_agent(self, metadata: bytes) -> bytes:
        """Adds the agent that `metadata` describes, and returns its name.

        This call starts to connect, and does not wait. To learn of memory that the agent registers
        later, or after the agent has restarted, add its new metadata.
        """
        parsed = Metadata.from_bytes(bytes(metadata))
        if parsed.agent == self.name:
            raise nixlInvalidParamError(f"the metadata has this agent's own name, {self.name!r}")
        self._shared.add(parsed)
        return parsed.agent.encode()

    def remove_remote_agent(self, agent: str | bytes) -> None:
        """Forgets an agent. Its connection closes once no transfer or handle uses it."""
        with self._shared.lock:
            if (name := _text(agent)) != self.name and name in self._shared.remotes.by_name:
                self._shared.remove(self._remote(name))

    def _remote(self, name: str | bytes) -> Remote:
        """Call this under the lock. For loopback, the agent connects to itself."""
        remotes, name = self._shared.remotes, _text(name)
        if name == self.name and name not in remotes.by_name:
            remotes.add(self._metadata([], False)).memory = self._shared.registry.memory
        return remotes.find(name)

    def check_remote_metadata(self, agent: str | bytes, descs: nixlXferDList | None = None) -> bool:
        """Returns whether that agent has been added, and its metadata covers all of `descs`."""
        with self._shared.lock:
            try:
                memory = self._remote(agent).memory
                if descs is not None and not descs.isEmpty():
                    rows = descs._rows()
                    memory.locate(descs.getType(), rows[:, 0], rows[:, 1])
            except nixlNotFoundError:
                return False
        return True

    def make_connection(self, remote_agent: str | bytes, backends: Names = ()) -> None:
        """Waits for the connection that `add_remote_agent` has begun. This call is optional."""
        _require_backends(backends)
        with self._shared.lock:
            remote = self._remote(remote_agent)
            link = self._shared.remotes.link_to(remote)
        try:
            link.connecting.wait()
        except yonder.Error as error:
            raise self._shared.failure(remote, link, error) from error

    def _open_exchange(self, port: int | None = None) -> Exchange:
        with self._shared.lock:
            if self._exchange is None:
                self._exchange = Exchange(self, port)
                self._contexts.insert(0, self._exchange.context)
            return self._exchange

    def send_local_metadata(self, ip_addr: str = "", port: int = DEFAULT_COMM_PORT) -> None:
        """Makes the agent that listens at `ip_addr` and `port` add this agent.

        That agent needs `enable_listen_thread` in its configuration. `ip_addr` is required, because
        this package does not support etcd.
        """
        self._open_exchange().send(ip_addr, port, LOAD + self.get_agent_metadata())

    def send_partial_agent_metadata(
        self,
        descs: nixlRegDList,
        inc_conn_info: bool = False,
        backends: Names = (),
        ip_addr: str = "",
        port: int = DEFAULT_COMM_PORT,
        label: str = "",
    ) -> None:
        """Like `send_local_metadata`, but with only the registered ranges in `descs`."""
        metadata = self.get_partial_agent_metadata(descs, inc_conn_info, backends)
        self._open_exchange().send(ip_addr, port, LOAD + metadata)

    def fetch_remote_metadata(
        self, remote_agent: str, ip_addr: str = "", port: int = DEFAULT_COMM_PORT, label: str = ""
    ) -> None:
        """Asks the agent that listens at `ip_addr` and `port` for its metadata.

        That agent is added when its answer comes, which `check_remote_metadata` tells you.
        """
        self._open_exchange().send(ip_addr, port, FETCH)

    def invalidate_local_metadata(self, ip_addr: str = "", port: int = DEFAULT_COMM_PORT) -> None:
        """Makes the agent that listens at `ip_addr` and `port` forget this agent."""
        self._open_exchange().send(ip_addr, port, FORGET + self.name.encode())

    def prep_xfer_dlist(
        self,
        agent_name: str | bytes,
        xfer_list: Any,
        mem_type: str | None = None,
        backends: Names = (),
    ) -> nixl_prepped_dlist_handle:
        """Prepares a list once, so that `make_prepped_xfer` can pick its descriptors by index.

        `agent_name` is the remote agent whose memory the list describes, or "NIXL_INIT_AGENT" for
        the local side. `xfer_list` is as for `get_xfer_descs`. It may also be a NumPy array with
        five columns, in which each row stands for evenly spaced descriptors: the first address, the
        size, the device number, the stride and the count.
        """
        _require_backends(backends)
        if isinstance(xfer_list, numpy.ndarray) and xfer_list.shape[1:] == (5,):
            kind, rows = parse_memory_type(mem_type), as_rows(xfer_list, 5)
        else:
            descs = self.get_xfer_descs(xfer_list, mem_type)
            kind, rows = descs.getType(), descs._rows()
        with self._shared.lock:
            if _text(agent_name) in ("", "NIXL_INIT_AGENT"):
                return nixl_prepped_dlist_handle(
                    Side(self._shared.registry.memory, kind, rows), None
                )
            remote = self._remote(agent_name)
            side, link = Side(remote.memory, kind, rows), self._shared.remotes.link_to(remote)
            for one in side.ranges:
                link.open(one)
            return nixl_prepped_dlist_handle(side, remote)

    def make_prepped_xfer(
        self,
        operation: str,
        local_xfer_side: nixl_prepped_dlist_handle,
        local_indices: Any,
        remote_xfer_side: nixl_prepped_dlist_handle,
        remote_indices: Any,
        notif_msg: bytes | str = b"",
        backends: Names = (),
        skip_desc_merge: bool = False,
    ) -> nixl_xfer_handle:
        """Like `initialize_xfer`, but picks the descriptors by index from two prepared lists."""
        if backends:
            _require_backends(backends)
        shared, write = self._shared, _is_write(operation)
        with shared.lock:
            plan = plan_from_prepared(
                shared, local_xfer_side, local_indices, remote_xfer_side, remote_indices
            )
            return nixl_xfer_handle(self, shared, plan, write, notif_msg)

    def initialize_xfer(
        self,
        operation: str,
        local_descs: nixlXferDList,
        remote_descs: nixlXferDList,
        remote_agent: str | bytes,
        notif_msg: bytes | str = b"",
        backends: Names = (),
    ) -> nixl_xfer_handle:
        """Prepares a "READ" or "WRITE" between two lists, and returns a handle for `transfer`.

        The lists are paired in order, and the two descriptors of a pair must have the same size.
        Both must lie in registered memory. The remote agent receives `notif_msg`, unless that is
        empty, once the data has moved.
        """
        _require_backends(backends)
        shared, write = self._shared, _is_write(operation)
        local, remote = self.get_xfer_descs(local_descs), self.get_xfer_descs(remote_descs)
        require_paired(local, remote)
        with shared.lock:
            plan = plan_from_lists(shared, local, remote, self._remote(remote_agent))
            return nixl_xfer_handle(self, shared, plan, write, notif_msg)

    def transfer(self, handle: nixl_xfer_handle, notif_msg: bytes | str = b"") -> str:
        """Starts the handle's transfer, and returns its state as `check_xfer_state` does.

        The transfer waits for no GPU stream. Unless `notif_msg` is empty, it replaces the handle's
        notification.
        """
        return handle._post(notif_msg)

    def check_xfer_state(self, handle: nixl_xfer_handle) -> str:
        """Returns "DONE" if the transfer has succeeded, or "PROC" while it is running.

        As in NIXL, a failure is raised, and never returned as "ERR". If you ask about one transfer
        in a tight loop, each call waits up to 20 ms for its end, so as not to take a core from it.
        """
        return handle._check()

    def get_xfer_telemetry(self, handle: nixl_xfer_handle) -> nixlXferTelemetry:
        """Returns the times and the size of a finished transfer. It needs `capture_telemetry`."""
        return handle._telemetry()

    def query_xfer_backend(self, handle: nixl_xfer_handle) -> str:
        """Returns the name of this agent's first back end, whatever the handle."""
        return next(iter(self.backends), _BACKENDS[0])

    def estimate_xfer_cost(self, req_handle: nixl_xfer_handle) -> NoReturn:
        """Raises `nixlNotSupportedError`."""
        raise unsupported("estimate_xfer_cost")

    def release_xfer_handle(self, handle: nixl_xfer_handle) -> None:
        """Frees the handle, as `nixl_xfer_handle.release` does."""
        handle.release()

    def release_dlist_handle(self, handle: nixl_prepped_dlist_handle) -> None:
        """Frees the prepared list, as `nixl_prepped_dlist_handle.release` does."""
        handle.release()

    def send_notif(
        self, remote_agent_name: str | bytes, notif_msg: bytes | str, backend: str | None = None
    ) -> None:
        """Starts to send a notification of up to 1 MiB to an agent, and does not wait.

        A failure that comes after this call has returned is only logged.
        """
        _require_backends([backend] if backend else ())
        shared = self._shared
        with shared.lock:
            remote = self._remote(remote_agent_name)
            link = shared.remotes.link_to(remote)
            shared.remotes.introduce(remote, link)
            if error := shared.mailbox.send(link.peer, notif_msg).error:
                raise shared.failure(remote, link, error) from error

    def get_new_notifs(self, backends: Names = ()) -> Notifications:
        """Takes the notifications that have arrived, and returns them by the sender's name."""
        _require_backends(backends)
        return self._shared.mailbox.receive({})

    def update_notifs(self, backends: Names = ()) -> Notifications:
        """Adds the notifications that have arrived to `notifs`, and returns that dictionary."""
        _require_backends(backends)
        return self._shared.mailbox.receive(self.notifs)

    def check_remote_xfer_done(
        self,
        remote_agent_name: str | bytes,
        lookup_tag: bytes,
        backends: Names = (),
        tag_is_prefix: bool = True,
    ) -> bool:
        """Returns whether that agent has sent a notification that begins with `lookup_tag`.

        It calls `update_notifs`, and removes the first such notification from `notifs`. If
        `tag_is_prefix` is false, the tag may stand anywhere in the notification.
        """
        messages = self.update_notifs(backends).get(_text(remote_agent_name), [])
        for index, message in enumerate(messages):
            if message.startswith(lookup_tag) if tag_is_prefix else lookup_tag in message:
                del messages[index]
                return True
        return False

    def query_memory(self, reg_list: Any, backend: str, mem_type: str | None = None) -> NoReturn:
        """Raises `nixlNotSupportedError`, because this call is for storage back ends."""
        raise unsupported("query_memory, which is for storage back ends")

    def get_remote_descs(self, descs: Any, mem_type: str | None = None) -> NoReturn:
        """Raises `nixlNotSupportedError`, because this call is for transfers that kernels start."""
        raise unsupported("get_remote_descs, which is for device-side transfers")

    def prep_mem_view(self, dlist: Any, *, backends: Names | None = None) -> NoReturn:
        """Raises `nixlNotSupportedError`, because this call is for transfers that kernels start."""
        raise unsupported("prep_mem_view, which is for device-side transfers")

    def release_mem_view(self, mvh: int) -> NoReturn:
        """Raises `nixlNotSupportedError`, because this call is for transfers that kernels start."""
        raise unsupported("release_mem_view, which is for device-side transfers")
