"""Yonder, NIXL and Mooncake behind one interface, each used in the fastest way that it offers."""

import importlib
import importlib.metadata
from collections.abc import Callable
from typing import Any

import jobs
import numpy

Move = Callable[[Any, Any], object]
"""Takes the remote and the local indices, if the job has any, and waits for the bytes."""
Tensors = dict[str, list[Any]]


def entry_addresses(bases: list[int], paged: jobs.Paged) -> Any:
    offsets = numpy.arange(paged.entries, dtype=numpy.uint64) * numpy.uint64(paged.entry_bytes)
    return numpy.add.outer(numpy.array(bases, dtype=numpy.uint64), offsets).ravel()


def addresses_of(tensors: Tensors) -> dict[str, list[int]]:
    return {group: [tensor.data_ptr() for tensor in listed] for group, listed in tensors.items()}


class Contender:
    """Making one registers the tensors. `card` is what the owner tells the initiator."""

    version = ""
    card: Any = None
    twin: "Contender | None" = None
    """It takes turns with this one in the same processes, so that the two share their luck."""

    def __init__(self, tensors: Tensors, is_owner: bool, settings: dict[str, Any]) -> None:
        raise NotImplementedError

    def connect(self, card: Any) -> None:
        raise NotImplementedError

    def prepare(self, job: str, write: bool) -> Move:
        """For the job "start", the result returns a function that finishes what it has started."""
        raise NotImplementedError


class Yonder(Contender):
    """It is told not to wait for the tensors' stream, because the others never do."""

    def __init__(self, tensors: Tensors, is_owner: bool, settings: dict[str, Any]) -> None:
        self.yonder = importlib.import_module("yonder")
        self.version = self.yonder.__version__
        listen = "127.0.0.1:0" if is_owner else None
        self.context = settings.get("context") or self.yonder.Context(listen)
        self.tensors = {
            group: {f"{group}.{number}": tensor for number, tensor in enumerate(listed)}
            for group, listed in tensors.items()
        }
        if is_owner:
            for named in self.tensors.values():
                self.context.expose_all(named, "read_write")
        self.card = self.context.address

    def connect(self, card: Any) -> None:
        self.peer = self.context.connect(card)

    def prepare(self, job: str, write: bool) -> Move:
        named = self.tensors[jobs.group_of(job)]
        start = self.peer.write if write else self.peer.read
        if job in ("weights", "small by name"):
            return lambda _theirs, _ours: start(named, after=None).wait()
        pairs = list(zip(self.peer.open_all(named), named.values(), strict=True))
        if job in ("tiny", "large"):
            remote, tensor = pairs[0]
            move = remote.write if write else remote.read
            return lambda _theirs, _ours: move(tensor, after=None).wait()
        if job == "small prepared":
            batch = self.yonder.Batch()
            for remote, tensor in pairs:
                batch.add(remote, tensor)
            return lambda _theirs, _ours: start(batch, after=None).wait()
        table, paged = self.yonder.Table(), jobs.paged_jobs(len(pairs))[job]
        for remote, tensor in pairs:
            if job == "heads":
                table.add(remote[:, :, jobs.RANK_HEADS], jobs.rank_heads(tensor))
            else:
                table.add_local(tensor, size=paged.entry_bytes, count=paged.entries)
                table.add_remote(remote, size=paged.entry_bytes, count=paged.entries)
        if job == "start":
            return lambda theirs, ours: start(table.select(theirs, ours), after=None).wait
        return lambda theirs, ours: start(table.select(theirs, ours), after=None).wait()


class Nixl(Contender):
    def _load(self) -> Any:
        self.version = importlib.metadata.version("nixl-cu13")
        return importlib.import_module("nixl_cu13._api")

    def __init__(self, tensors: Tensors, is_owner: bool, settings: dict[str, Any]) -> None:
        api = self._load()
        config = api.nixl_agent_config(num_threads=settings.get("num_threads", 0))
        self.agent = api.nixl_agent("owner" if is_owner else "initiator", config)
        self.tensors = tensors
        self.kind = "VRAM" if tensors["tiny"][0].is_cuda else "DRAM"
        for group, listed in tensors.items():
            if group != "small":
                self.agent.register_memory(listed)
        self.card = self.agent.get_agent_metadata(), addresses_of(tensors)

    def connect(self, card: Any) -> None:
        self.agent.add_remote_agent(card[0])
        self.bases = {"owner": card[1], "": addresses_of(self.tensors)}

    def _side(self, agent: str, job: str) -> Any:
        group = jobs.group_of(job)
        addresses = self.bases[agent][group]
        sizes = [tensor.nbytes for tensor in self.tensors[group]]
        if paged := jobs.paged_jobs(len(addresses)).get(job):
            addresses, sizes = entry_addresses(addresses, paged), [paged.entry_bytes]
        rows = numpy.zeros((len(addresses), 3), dtype=numpy.uint64)
        rows[:, 0], rows[:, 1] = addresses, sizes
        return self.agent.prep_xfer_dlist(agent, rows, self.kind)

    def _run(self, handle: Any) -> None:
        state = self.agent.transfer(handle)
        while state == "PROC":
            state = self.agent.check_xfer_state(handle)
        if state != "DONE":
            raise RuntimeError(f"a NIXL transfer ended as {state}")

    def prepare(self, job: str, write: bool) -> Move:
        here, there = self._side("", job), self._side("owner", job)
        operation = "WRITE" if write else "READ"

        def make(theirs: Any, ours: Any) -> Any:
            return self.agent.make_prepped_xfer(operation, here, ours, there, theirs)

        def finish(handle: Any) -> None:
            self._run(handle)
            handle.release()

        def begin(theirs: Any, ours: Any) -> Callable[[], None]:
            # Posting is left out of its time, because that would hold the copies too.
            handle = make(theirs, ours)
            return lambda: finish(handle)

        if job == "start":
            return begin
        if jobs.group_of(job) == "cache":
            return lambda theirs, ours: finish(make(theirs, ours))
        every = numpy.arange(len(self.tensors[job]), dtype=numpy.int32)
        handle = make(every, every)
        # The lists have to outlive the handle.
        return lambda _theirs, _ours, _lists=(here, there): self._run(handle)  # type: ignore[misc]


class YonderAsNixl(Nixl):
    """It gets the very calls that NIXL does. Its twin uses Yonder's own interface."""

    def __init__(self, tensors: Tensors, is_owner: bool, settings: dict[str, Any]) -> None:
        super().__init__(tensors, is_owner, settings)
        self.twin = self._own = Yonder(tensors, is_owner, {"context": self.agent.context})
        self.card = *self.card, self._own.card

    def connect(self, card: Any) -> None:
        super().connect(card)
        self._own.connect(card[2])

    def _load(self) -> Any:
        self.version = importlib.import_module("yonder").__version__
        return importlib.import_module("yonder.nixl")


class Mooncake(Contender):
    def __init__(self, tensors: Tensors, is_owner: bool, settings: dict[str, Any]) -> None:
        self.engine = importlib.import_module("mooncake.engine").TransferEngine()
        self.version = next(
            package.version
            for package in importlib.metadata.distributions()
            if package.name.replace("_", "-").startswith("mooncake-transfer-engine")
        )
        self._check(self.engine.initialize("127.0.0.1", "P2PHANDSHAKE", settings["protocol"], ""))
        self.tensors = tensors
        for group, listed in tensors.items():
            for tensor in listed if group != "small" else ():
                self._check(self.engine.register_memory(tensor.data_ptr(), tensor.nbytes))
        self.card = f"127.0.0.1:{self.engine.get_rpc_port()}", addresses_of(tensors)

    @staticmethod
    def _check(result: int) -> None:
        if result != 0:
            raise RuntimeError(f"a Mooncake call returned {result}")

    def connect(self, card: Any) -> None:
        self.owner, self.bases = card

    def prepare(self, job: str, write: bool) -> Move:
        group, way = jobs.group_of(job), "write" if write else "read"
        here, there = addresses_of(self.tensors)[group], self.bases[group]
        sizes = [tensor.nbytes for tensor in self.tensors[group]]
        if len(sizes) == 1:
            one = getattr(self.engine, f"transfer_sync_{way}")
            arguments = self.owner, here[0], there[0], sizes[0]
            return lambda _theirs, _ours: self._check(one(*arguments))
        by_lists = getattr(self.engine, f"batch_transfer_sync_{way}")
        if group != "cache":
            return lambda _theirs, _ours: self._check(by_lists(self.owner, here, there, sizes))
        paged = jobs.paged_jobs(len(sizes))[job]
        local, remote = entry_addresses(here, paged), entry_addresses(there, paged)
        lengths = numpy.full(paged.count * len(sizes), paged.entry_bytes, dtype=numpy.uint64)
        # Only its builds for GPUs are new enough to take arrays.
        if hasattr(self.engine, f"batch_transfer_sync_{way}_arrays"):
            by_arrays = getattr(self.engine, f"batch_transfer_sync_{way}_arrays")
            return lambda theirs, ours: self._check(
                by_arrays(self.owner, local[ours], remote[theirs], lengths)
            )
        listed = lengths.tolist()
        return lambda theirs, ours: self._check(
            by_lists(self.owner, local[ours].tolist(), remote[theirs].tolist(), listed)
        )


CONTENDERS: dict[str, type[Contender]] = {
    "Yonder": Yonder,
    "yonder.nixl": YonderAsNixl,
    "NIXL": Nixl,
    "Mooncake": Mooncake,
}
