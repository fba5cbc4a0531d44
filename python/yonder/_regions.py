"""Regions at both ends, and batches of their pieces."""

import math
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from collections.abc import Mapping as AnyMapping
from typing import Any

from yonder import _core
from yonder._arrays import Array, Stream, resolve, resolve_numbers, stream_now, unsigned
from yonder._core import RemoteRegion as CoreRemoteRegion
from yonder._errors import ArgumentError
from yonder._memory import Closing, Mapping, call_with_kept_registration
from yonder._operations import Future, Operation
from yonder._transfers import RunningTransfers, Transfer, options_for

_LAYOUT = re.compile(rb"(\w+)\[((?:\d+(?:,\d+)*)?)\]")
_WIDE = ("int64", "uint64")


def encode_name(name: str) -> bytes:
    if not isinstance(name, str):
        raise ArgumentError(f"a region's name is a str, not {name!r}")
    return name.encode(errors="surrogateescape")


class Descriptor:
    """Describes a region. It pickles: send it over any channel and give it to `Peer.open`.

    `dtype` and `shape` are None for a region that was not exposed from Python.
    """

    def __init__(self, core: _core.Descriptor) -> None:
        self._core = core
        self.name = core.name().decode(errors="surrogateescape")
        self.size = core.size()
        self.access = core.access()
        self.memory = core.memory()
        layout = _LAYOUT.fullmatch(core.metadata())
        self.dtype = layout[1].decode() if layout else None
        self.shape = tuple(map(int, re.findall(rb"\d+", layout[2]))) if layout else None

    def to_bytes(self) -> bytes:
        """The encoding that C and C++ use too."""
        return self._core.serialize()

    @staticmethod
    def from_bytes(encoded: bytes) -> "Descriptor":
        return Descriptor(_core.Descriptor(bytes(encoded)))

    def __reduce__(self) -> tuple[object, ...]:
        return Descriptor.from_bytes, (self.to_bytes(),)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Descriptor) and self.to_bytes() == other.to_bytes()

    def __hash__(self) -> int:
        return hash(self.to_bytes())

    def __repr__(self) -> str:
        return f"<Descriptor {self.name!r}: {self._contents()} in {self.memory}, {self.access}>"

    def _contents(self) -> str:
        return f"{self.size} bytes" if self.dtype is None else self._core.metadata().decode()

    def _require_like(self, array: Array) -> None:
        alike = self.dtype is None or (self.dtype, self.shape) == (array.dtype, array.shape)
        if not alike or self.size != array.extent[1]:
            raise ArgumentError(
                f"{self.name!r} is {self._contents()} at the owner, but {array.layout} here"
            )


def _operands(offset: int, expected: int, value: int) -> tuple[int, int, int]:
    return unsigned(offset, "the offset"), expected % 2**64, value % 2**64


class _Atomics:
    """On the 64-bit word at a byte offset. Each returns the old value."""

    def _apply(self, kind: int, offset: int, expected: int, value: int) -> int:
        raise NotImplementedError

    def fetch_add(self, offset: int, value: int) -> int:
        return self._apply(0, offset, 0, value)

    def exchange(self, offset: int, value: int) -> int:
        return self._apply(1, offset, 0, value)

    def compare_exchange(self, offset: int, expected: int, value: int) -> int:
        return self._apply(2, offset, expected, value)


class Region(_Atomics, Closing):
    """An exposed array. It stays exposed, and alive, until this or its context is closed."""

    def __init__(self, core: _core.Region, keeper: object, exposed: "set[Region]") -> None:
        self._core = core
        self._keeper = keeper
        self._exposed = exposed
        exposed.add(self)

    @property
    def descriptor(self) -> Descriptor:
        return Descriptor(self._core.descriptor())

    def _apply(self, kind: int, offset: int, expected: int, value: int) -> int:
        return self._core.apply(kind, *_operands(offset, expected, value))

    def close(self) -> None:
        """Afterwards no peer reads or changes the array."""
        self._core.close()
        self._keeper = None
        self._exposed.discard(self)


def close_all(regions: Collection[Region]) -> None:
    for region in regions:
        region._core.begin_close()
    for region in regions:
        region.close()


class Regions(AnyMapping[str, Region], Closing):
    """From `Context.expose_all`: its regions, under the same keys."""

    def __init__(self, regions: dict[str, Region]) -> None:
        self._regions = regions

    def __getitem__(self, key: str) -> Region:
        return self._regions[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._regions)

    def __len__(self) -> int:
        return len(self._regions)

    def close(self) -> None:
        close_all(self._regions.values())


class RemoteRegion(_Atomics, Closing):
    """A peer's region, opened."""

    def __init__(
        self, core: _core.RemoteRegion, running: RunningTransfers, opening: Operation | None = None
    ) -> None:
        self._handle: _core.RemoteRegion | None = core
        self._running = running
        self._opening = opening
        self._descriptor: Descriptor | None = None
        self._registers_host: bool | None = None

    @property
    def _core(self) -> "_core.RemoteRegion":
        if self._handle is None:
            name = repr(self._descriptor.name) if self._descriptor else "the region"
            raise ArgumentError(f"the handle of {name} was closed")
        return self._handle

    def _opened_core(self) -> CoreRemoteRegion:
        if self._opening:
            self._opening._wait(None)
            self._opening = None
        return self._core

    @property
    def descriptor(self) -> Descriptor:
        """This waits while the region is still being opened."""
        if self._descriptor is None:
            self._descriptor = Descriptor(self._opened_core().descriptor())
        return self._descriptor

    @property
    def size(self) -> int:
        return self.descriptor.size

    @property
    def dtype(self) -> str | None:
        return self.descriptor.dtype

    @property
    def shape(self) -> tuple[int, ...] | None:
        return self.descriptor.shape

    def _apply(self, kind: int, offset: int, expected: int, value: int) -> int:
        return self._apply_async(kind, offset, expected, value).wait()

    def _apply_async(self, kind: int, offset: int, expected: int, value: int) -> Future[int]:
        return Future(self._core.apply(kind, *_operands(offset, expected, value)), int)

    def fetch_add_async(self, offset: int, value: int) -> Future[int]:
        return self._apply_async(0, offset, 0, value)

    def exchange_async(self, offset: int, value: int) -> Future[int]:
        return self._apply_async(1, offset, 0, value)

    def compare_exchange_async(self, offset: int, expected: int, value: int) -> Future[int]:
        return self._apply_async(2, offset, expected, value)

    def _keeps_registrations(self) -> bool:
        if self._registers_host is None:
            if self._opening and not self._opening.done():
                return False
            self._registers_host = _core.HostAllocation.helps(self._core)
        return self._registers_host

    def _start(
        self, write: bool, local: object, array: Array, offset: int | None, *options: Any
    ) -> Transfer:
        if offset is None:
            self.descriptor._require_like(array)
        start = unsigned(offset or 0, "the offset")
        arguments = write, start, array.extent, options_for([array.stream], *options)
        if self._keeps_registrations():
            core = call_with_kept_registration(local, array, self._core.move, *arguments)
        else:
            core = self._core.move(*arguments)
        return self._running.adopt(core, array.keeper)

    def read(
        self,
        into: object,
        offset: int | None = None,
        *,
        timeout: float | None = None,
        allow_fallback: bool = True,
        after: Any = True,
        notify: bytes | str | None = None,
    ) -> Transfer:
        """Fills an array of the region's dtype and shape, or any array from a byte `offset` on.

        It begins after the work on a stream: by default the array's, which for PyTorch is the
        current one. `after=None` begins at once.
        """
        array = resolve(into, "the destination", writable=True)
        return self._start(False, into, array, offset, timeout, allow_fallback, after, notify)

    def write(
        self,
        source: object,
        offset: int | None = None,
        *,
        timeout: float | None = None,
        allow_fallback: bool = True,
        after: Any = True,
        notify: bytes | str | None = None,
    ) -> Transfer:
        """The reverse of `read`."""
        array = resolve(source, "the source")
        return self._start(True, source, array, offset, timeout, allow_fallback, after, notify)

    def map(self, gpu: str | None = None) -> Mapping:
        memory = _core.parse_memory(gpu or self.descriptor.memory)
        return Mapping(
            self._opened_core().map(memory),
            self.size,
            memory,
            self.descriptor.access == "read_write",
        )

    def close(self) -> None:
        """Transfers and batches that use the region go on."""
        opening = self._opening
        if self._handle and (not opening or (opening.done() and not opening.error)):
            self._descriptor = self.descriptor
        self._handle = self._opening = None


class Batch:
    """Pieces of one peer's regions, for `Peer.read` or `Peer.write`. It can be used many times."""

    def __init__(self) -> None:
        self._core = _core.Batch()
        self._arrays: list[tuple[object, Array]] = []

    def _add(
        self,
        add: Callable[..., None],
        remote: RemoteRegion,
        local: object,
        array: Array,
        *arguments: object,
    ) -> "Batch":
        core = remote._opened_core()
        if remote._keeps_registrations():
            call_with_kept_registration(local, array, add, core, *arguments)
        else:
            add(core, *arguments)
        self._arrays.append((local, array))
        return self

    def _streams(self) -> list[Stream | None]:
        """As of now, since the current stream may not be the one that it was built under."""
        current: dict[Any, Stream] = {}
        return [
            stream_now(local, current) for local, array in self._arrays if array.stream is not None
        ]

    def add(self, remote: RemoteRegion, local: object, offset: int | None = None) -> "Batch":
        """One piece, as in `RemoteRegion.read`."""
        array = resolve(local, "the local memory")
        if offset is None:
            remote.descriptor._require_like(array)
        start = unsigned(offset or 0, "the offset")
        return self._add(self._core.add, remote, local, array, start, array.extent)

    def add_pages(
        self,
        remote: RemoteRegion,
        local: object,
        remote_pages: object,
        local_pages: object,
        page_size: int | None = None,
    ) -> "Batch":
        """Pairs page `remote_pages[i]` of the region with page `local_pages[i]` of `local`.

        The numbers are arrays, tensors or lists. By default a page is `local[i]`, and the region's
        must be alike; `page_size` gives it in bytes instead.
        """
        array = resolve(local, "the local memory")
        if page_size is None:
            if not array.shape or (
                remote.shape is not None
                and (remote.dtype, remote.shape[1:]) != (array.dtype, array.shape[1:])
            ):
                raise ArgumentError(
                    f"the pages of {remote.descriptor!r} are not those of {array.layout}; "
                    "give a page_size"
                )
            page_size = array.extent[1] // max(array.shape[0], 1)
        theirs = resolve_numbers(remote_pages, "remote_pages", (*_WIDE, "int32"))
        ours = resolve_numbers(local_pages, "local_pages", (*_WIDE, "int32"))
        return self._add(
            self._core.add_pages,
            remote,
            local,
            array,
            array.extent,
            unsigned(page_size, "page_size"),
            (theirs.extent, theirs.dtype == "int32"),
            (ours.extent, ours.dtype == "int32"),
        )

    def add_pieces(self, remote: RemoteRegion, local: object, pieces: Any) -> "Batch":
        """Each row of `pieces` is a remote offset, a local offset and a size, in bytes."""
        array = resolve(local, "the local memory")
        if isinstance(pieces, Sequence):
            pieces = [number for theirs, ours, size in pieces for number in (theirs, ours, size)]
        numbers = resolve_numbers(pieces, "pieces", _WIDE)
        if math.prod(numbers.shape) % 3 != 0 or numbers.shape[1:] not in ((), (3,)):
            raise ArgumentError(f"pieces must have three columns, not be {numbers.layout}")
        return self._add(self._core.add_pieces, remote, local, array, array.extent, numbers.extent)

    def add_strided(
        self,
        remote: RemoteRegion,
        local: object,
        *,
        size: int,
        count: int,
        remote_stride: int,
        local_stride: int,
        remote_offset: int = 0,
        local_offset: int = 0,
    ) -> "Batch":
        """`count` pieces of `size` bytes, each one stride after the one before."""
        array = resolve(local, "the local memory")
        values = remote_offset, local_offset, size, count, remote_stride, local_stride
        return self._add(
            self._core.add_strided,
            remote,
            local,
            array,
            array.extent,
            [unsigned(value, "a size, count, offset or stride") for value in values],
        )

    def clear(self) -> None:
        self._core.clear()
        self._arrays = []

    def __len__(self) -> int:
        """The pieces, after merging."""
        return self._core.piece_count()

    @property
    def size(self) -> int:
        return self._core.byte_count()
