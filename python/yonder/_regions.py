"""Regions at both ends."""

from collections.abc import Callable, Collection, Iterator
from collections.abc import Mapping as AnyMapping
from typing import Any

from yonder import _core
from yonder._arrays import describe, plain_bytes, resolve, unsigned
from yonder._core import Array
from yonder._core import RemoteRegion as CoreRemoteRegion
from yonder._dtypes import QUANTIZATION_MARK, may_stand_for
from yonder._errors import ArgumentError
from yonder._layouts import decode_metadata, sliced
from yonder._memory import Closing, Mapping, call_with_kept_registration
from yonder._operations import Future, Operation
from yonder._streams import parse_memory
from yonder._tensors import is_tensor, tensor_reader, version_raiser
from yonder._transfers import RunningTransfers, Succeeded, Transfer, options_for


def encode_name(name: str) -> bytes:
    if not isinstance(name, str):
        raise ArgumentError(f"a region's name is a str, not {name!r}")
    return name.encode(errors="surrogateescape")


class Descriptor:
    """Identifies and describes a region. `Peer.open` takes it in place of the region's name.

    To send it to another process over a channel of your own, pickle it or use `to_bytes`. It has
    these attributes:

    - `name` is the name under which the region is exposed, and `size` is its length in bytes.
    - `access` is what peers may do: "read", "write" or "read_write".
    - `memory` is where the owner keeps the bytes, such as "host" or "cuda:0".
    - `dtype`, `shape` and `strides` describe the array, with the strides in bytes. They are None if
      the region was not exposed from Python.
    - `metadata` is the bytes that the owner gave to `Context.expose`.
    """

    def __init__(self, core: _core.Descriptor) -> None:
        self._core = core
        self.name = core.name().decode(errors="surrogateescape")
        self.size = core.size()
        self.access = core.access()
        self.memory = core.memory()
        array, self.metadata = decode_metadata(core.metadata(), self.size)
        self._array = array or plain_bytes(0, self.size)
        self.dtype = array.dtype.partition(QUANTIZATION_MARK)[0] if array else None
        self.shape = array.shape if array else None
        self.strides = array.strides if array else None

    def to_bytes(self) -> bytes:
        """Returns the descriptor as bytes, in the encoding that C and C++ use too."""
        return self._core.serialize()

    @staticmethod
    def from_bytes(encoded: bytes) -> "Descriptor":
        """Decodes the result of `to_bytes`. Raises `ArgumentError` if the bytes are damaged."""
        return Descriptor(_core.Descriptor(bytes(encoded)))

    def __reduce__(self) -> tuple[object, ...]:
        return Descriptor.from_bytes, (self.to_bytes(),)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Descriptor) and self.to_bytes() == other.to_bytes()

    def __hash__(self) -> int:
        return hash(self.to_bytes())

    def __repr__(self) -> str:
        contents = f"{self.size} bytes" if self.dtype is None else describe(self._array)
        return f"<Descriptor {self.name!r}: {contents} in {self.memory}, {self.access}>"


def _operands(offset: int, expected: int, value: int) -> tuple[int, int, int]:
    return unsigned(offset, "the offset"), expected % 2**64, value % 2**64


class _Atomics:
    """The atomic operations, which an owner's region and a peer's region both have."""

    def _apply(self, kind: int, offset: int, expected: int, value: int) -> int:
        raise NotImplementedError

    def fetch_add(self, offset: int, value: int) -> int:
        """Adds `value` to the 64-bit word at the byte `offset`, and returns the word's old value.

        The change is atomic among the owner and all peers. The region must be host memory with
        "read_write" access, and the word's address must be a multiple of 8. Words are unsigned, and
        wrap round. If a peer's call times out or loses the connection, the change may or may not
        happen.
        """
        return self._apply(0, offset, 0, value)

    def exchange(self, offset: int, value: int) -> int:
        """Stores `value` in the word, and returns the old value. See `fetch_add` for the rules."""
        return self._apply(1, offset, 0, value)

    def compare_exchange(self, offset: int, expected: int, value: int) -> int:
        """Stores `value` in the word if that equals `expected`. See `fetch_add` for the rules.

        It returns the old value in either case.
        """
        return self._apply(2, offset, expected, value)


class Region(_Atomics, Closing):
    """An array that this process exposes, from `Context.expose`.

    The array stays exposed, and alive, until the region or its context is closed. Dropping this
    object does not close the region.
    """

    def __init__(self, core: _core.Region, keeper: object, exposed: "set[Region]") -> None:
        self._core = core
        self._keeper = keeper
        self._exposed = exposed
        exposed.add(self)

    @property
    def descriptor(self) -> Descriptor:
        """The descriptor with which peers can open this region."""
        return Descriptor(self._core.descriptor())

    def _apply(self, kind: int, offset: int, expected: int, value: int) -> int:
        return self._core.apply(kind, *_operands(offset, expected, value))

    def close(self) -> None:
        """Ends all access by peers. Once it has returned, no peer reads or changes the array.

        It waits until each peer has stopped using the region, and disconnects a peer that has not
        done so within the context's `close_timeout`.
        """
        self._core.close()
        self._keeper = None
        self._exposed.discard(self)


def close_all(regions: Collection[Region]) -> None:
    for region in regions:
        region._core.begin_close()
    for region in regions:
        region.close()


class Regions(AnyMapping[str, Region], Closing):
    """The result of `Context.expose_all`: a read-only mapping from each key to its `Region`."""

    def __init__(self, regions: dict[str, Region]) -> None:
        self._regions = regions

    def __getitem__(self, key: str) -> Region:
        return self._regions[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._regions)

    def __len__(self) -> int:
        return len(self._regions)

    def close(self) -> None:
        """Closes all the regions, which is quicker than closing them one by one."""
        close_all(self._regions.values())


_Mover = Callable[[object, bool], tuple[_core.Transfer, object] | None]


class RemoteArray:
    """What a peer's region and a slice of it have in common."""

    _running: RunningTransfers
    _movers: tuple[_Mover, _Mover] | None = None
    """Once a tensor has moved, these read and write the next ones in one call."""

    @property
    def _region(self) -> "RemoteRegion":
        raise NotImplementedError

    @property
    def _array(self) -> Array:
        """Its address is an offset into the region."""
        raise NotImplementedError

    def __getitem__(self, key: Any) -> "RemoteSlice":
        """Returns a part of the array, as NumPy's basic indexing does."""
        return RemoteSlice(self._region, sliced(self._array, key))

    def _mismatch(self, what: str, array: Array) -> str:
        descriptor = self._region.descriptor
        there = describe(self._array) if descriptor.dtype else f"{self._array.size} bytes"
        name = f"{'' if self is self._region else 'the slice of '}{descriptor.name!r}"
        return f"{what}{name} is {there} at the owner, but {describe(array)} here"

    def _end_for(self, array: Array, offset: int | None) -> Array:
        """Returns the bytes of the region that pair with a local array."""
        if offset is not None:
            if self is not self._region:
                raise ArgumentError("a slice takes no byte offset; slice it further instead")
            return plain_bytes(unsigned(offset, "the offset"), array.size)
        there = self._array
        if there.is_like(array):
            return there
        is_typed = self._region.descriptor.dtype is not None
        if there.size != array.size or (
            is_typed
            and not (there.shape == array.shape and may_stand_for(there.dtype, array.dtype))
        ):
            raise ArgumentError(self._mismatch("", array))
        return there

    def _pages_for(self, array: Array) -> Array:
        """Returns the region's array, whose rows must be like those of a local one."""
        there, shape = self._array, array.shape
        if shape and self._region.descriptor.dtype is None and there.contiguous:
            page = max(array.size // max(shape[0], 1), 1)
            return Array(
                there.address, "uint8", page, (there.size // page,), None, True, None, None
            )
        if not (
            shape
            and there.shape
            and there.shape[1:] == shape[1:]
            and may_stand_for(there.dtype, array.dtype)
        ):
            mismatch = self._mismatch("the pages differ: ", array)
            raise ArgumentError(f"{mismatch}; give their size in bytes, as a page_size or entries")
        return there

    def _start(
        self,
        write: bool,
        local: object,
        array: Array,
        offset: int | None,
        timeout: float | None,
        allow_fallback: bool,
        after: Any,
        notify: bytes | str | None,
    ) -> Transfer:
        there, region, options = self._end_for(array, offset), self._region, None
        if not (after is True and timeout is None and allow_fallback and notify is None):
            options = options_for(lambda: [array.stream], timeout, allow_fallback, after, notify)
        move = region._core.move
        if region._keeps_registrations():
            core = call_with_kept_registration(local, array, move, write, there, array, options)
        else:
            core = move(write, there, array, options)
        if self is region and offset is None and region._movers is None and is_tensor(local):
            region._make_movers()
        return region._running.adopt(core, array)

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
        """Starts to copy from the peer into the array `into`, and returns without waiting.

        `into` must have the same dtype and shape as the remote array, but its strides may differ.
        If the region was not exposed from Python, only the sizes must be equal. With an `offset`,
        any array is filled with the region's bytes from that offset on; a slice takes no offset. Do
        not use `into` until the transfer has ended.

        - `timeout` limits the transfer. The default is the context's `timeout`, plus a second for
          every 10 MB that this transfer and those queued before it move.
        - `allow_fallback=False` makes the transfer fail instead of taking a slower path.
        - `after` is the GPU stream whose present work must finish before the transfer begins. The
          default is the array's stream, which for PyTorch is the current stream. With None, the
          transfer begins at once.
        - `notify` is a message of up to 1 MiB, which the owner receives once all the data has
          moved.
        """
        if (
            offset is None
            and timeout is None
            and notify is None
            and allow_fallback
            and (after is True or after is None)
            and (movers := self._movers)
            and (started := movers[0](into, after is True))
        ):
            core, keeper = started
            return Succeeded(core) if keeper is None else self._running.adopt(core, keeper)
        array = resolve(into, "the destination", True)
        transfer = self._start(False, into, array, offset, timeout, allow_fallback, after, notify)
        if is_tensor(into):
            version_raiser()((into,))
        return transfer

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
        """Starts to copy the array `source` to the peer, and returns without waiting.

        The arguments are as for `read`. Do not change `source` until the transfer has ended.
        """
        if (
            offset is None
            and timeout is None
            and notify is None
            and allow_fallback
            and (after is True or after is None)
            and (movers := self._movers)
            and (started := movers[1](source, after is True))
        ):
            core, keeper = started
            return Succeeded(core) if keeper is None else self._running.adopt(core, keeper)
        array = resolve(source, "the source")
        return self._start(True, source, array, offset, timeout, allow_fallback, after, notify)


class RemoteSlice(RemoteArray):
    """A part of a peer's region, from indexing a `RemoteRegion` or another slice.

    Indexing moves no bytes. Read or write the slice, or add it to a `Batch` or a `Table`.
    """

    def __init__(self, region: "RemoteRegion", array: Array) -> None:
        self._whole = region
        self._part = array

    @property
    def _region(self) -> "RemoteRegion":
        return self._whole

    @property
    def _array(self) -> Array:
        return self._part

    @property
    def size(self) -> int:
        """The number of bytes that the slice's elements hold, without the gaps between them."""
        return self._part.size

    @property
    def dtype(self) -> str | None:
        """The region's type, such as "float32", or None if it was not exposed from Python."""
        return self._whole.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape that indexing has left. For a region without a dtype, it counts bytes."""
        return self._part.shape

    def __repr__(self) -> str:
        return f"<RemoteSlice of {self._whole.descriptor.name!r}: {describe(self._part)}>"


class RemoteRegion(RemoteArray, _Atomics, Closing):
    """A peer's region that this process has opened with `Peer.open`, and can read or write.

    Index it as you would a NumPy array, with integers, slices, ``...`` and None, to get a
    `RemoteSlice`. A region that was not exposed from Python is indexed by byte.
    """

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

    @property
    def _region(self) -> "RemoteRegion":
        return self

    @property
    def _array(self) -> Array:
        return (self._descriptor or self.descriptor)._array

    def _opened_core(self) -> CoreRemoteRegion:
        if self._opening:
            self._opening._wait(None)
            self._opening = None
        return self._core

    @property
    def descriptor(self) -> Descriptor:
        """The region's description. Reading it waits while the region is still being opened."""
        if self._descriptor is None:
            self._descriptor = Descriptor(self._opened_core().descriptor())
        return self._descriptor

    @property
    def size(self) -> int:
        """The region's length in bytes."""
        return self.descriptor.size

    @property
    def dtype(self) -> str | None:
        """The array's type, such as "float32", or None if it was not exposed from Python."""
        return self.descriptor.dtype

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The array's shape, or None if it was not exposed from Python."""
        return self.descriptor.shape

    @property
    def metadata(self) -> bytes:
        """The bytes that the owner gave to `Context.expose` as its `metadata`."""
        return self.descriptor.metadata

    def _apply(self, kind: int, offset: int, expected: int, value: int) -> int:
        return self._apply_async(kind, offset, expected, value).wait()

    def _apply_async(self, kind: int, offset: int, expected: int, value: int) -> Future[int]:
        return Future(self._core.apply(kind, *_operands(offset, expected, value)), int)

    def fetch_add_async(self, offset: int, value: int) -> Future[int]:
        """Like `fetch_add`, but returns at once. Atomics are applied in the order of the calls."""
        return self._apply_async(0, offset, 0, value)

    def exchange_async(self, offset: int, value: int) -> Future[int]:
        """Like `exchange`, but returns at once."""
        return self._apply_async(1, offset, 0, value)

    def compare_exchange_async(self, offset: int, expected: int, value: int) -> Future[int]:
        """Like `compare_exchange`, but returns at once."""
        return self._apply_async(2, offset, expected, value)

    def _make_movers(self) -> None:
        if reader := tensor_reader():
            read, write = (
                reader.mover(self._core, write, self._array, not self._keeps_registrations())
                for write in (False, True)
            )
            self._movers = read, write

    def _keeps_registrations(self) -> bool:
        if self._registers_host is None:
            if self._opening and not self._opening.done():
                return False
            self._registers_host = _core.HostAllocation.helps(self._core)
        return self._registers_host

    def map(self, gpu: str | None = None) -> Mapping:
        """Maps the region into this process, for plain loads and stores.

        That works only if the owner is on the local path and its memory can be shared; otherwise
        the result is false. docs/mapping.md lists the cases. GPU memory is mapped for the kernels
        of `gpu`, such as "cuda:1", by default the GPU that this thread has selected.
        """
        memory = parse_memory(gpu or self.descriptor.memory)
        memory = memory if gpu else _core.current_gpu(memory)
        return Mapping(
            self._opened_core().map(memory),
            self.size,
            memory,
            self.descriptor.access == "read_write",
        )

    def close(self) -> None:
        """Gives up this handle. Transfers and batches that already use the region go on."""
        opening = self._opening
        if self._handle and (not opening or (opening.done() and not opening.error)):
            self._descriptor = self.descriptor
        self._handle = self._opening = self._movers = None
