"""Memory that Yonder allocates, registers or maps."""

import functools
import mmap
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from yonder import _core
from yonder._arrays import plain_bytes, resolve_contiguous, unsigned
from yonder._core import Array
from yonder._errors import ArgumentError
from yonder._streams import parse_memory, prefer_bundled_hip
from yonder._tensors import is_tensor

Self = TypeVar("Self")
Result = TypeVar("Result")

_PAGE_PRESENT = 1 << 63
_PAGE_OF_FILE_OR_SHARED = 1 << 61


class Closing:
    """Makes a class with `close` a context manager."""

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Bytes(Closing):
    def __init__(
        self, keeper: _core.Buffer | _core.Mapping, size: int, memory: str, writable: bool
    ) -> None:
        self._keeper: object = keeper
        self._writable = writable
        self.address = keeper.address()
        """The address of the first byte, or 0 if there is no memory."""
        self.size = size if self.address else 0
        """The length in bytes."""
        self.memory = memory
        """Where the bytes live, such as "host" or "cuda:0"."""

    def _as_array(self) -> Array:
        if self._keeper is None or not self.address:
            raise ArgumentError(f"the {type(self).__name__} is closed, or has no memory")
        return plain_bytes(self.address, self.size, self._writable, self._keeper)

    def view(self) -> memoryview:
        """Returns a view of the bytes, for `numpy.frombuffer` or `torch.frombuffer`.

        This works only for host memory. The view keeps the bytes allocated.
        """
        if self.memory != "host":
            raise ArgumentError(f"the processor cannot touch {self.memory} memory; use yonder.copy")
        array = self._as_array()
        return memoryview(_core.HostBytes(array.extent, array.writable, array.keeper))

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not self.memory.startswith(("cuda", "hip")):
            raise AttributeError("only GPU memory has the CUDA array interface")
        array = self._as_array()
        # Its consumers keep only this object, so closing must no longer let the memory go.
        self._lent = array.keeper
        return {"version": 3, "shape": array.shape, "typestr": "|u1", "data": (self.address, False)}

    def close(self) -> None:
        """Gives up this handle. The memory is released once no region, transfer or view uses it."""
        self._keeper = None


class Buffer(_Bytes):
    """Host or GPU memory from `Context.allocate`, for use wherever an array is.

    It is registered only once, and takes the fastest paths. To reach its bytes, use `view` for host
    memory, the CUDA array interface for CUDA or HIP memory, or `copy` for any kind.
    """


class Mapping(_Bytes):
    """The result of `RemoteRegion.map`: a peer's region in this process's address space.

    The object is false if the region could not be mapped. Otherwise you reach its bytes as those of
    a `Buffer`. Once the region is closed or its owner is gone, their values are unspecified.
    """

    def __init__(self, keeper: _core.Mapping, size: int, memory: str, writable: bool) -> None:
        super().__init__(keeper, size, memory, writable)
        self.reason = keeper.reason()
        """Why the region could not be mapped, or "" if it was mapped."""

    def __bool__(self) -> bool:
        return bool(self.address)


class Pointer:
    """Stands for `size` bytes at a raw `address`, for use wherever an array is.

    `memory` says where the bytes live, as a name such as "host" or "cuda:0" or as a torch.device.
    Yonder checks that claim, or finds out for itself if `memory` is None. A pointer has no GPU
    stream, so by default a transfer waits for no kernel.

    The bytes must stay allocated while Yonder uses them. Yonder keeps the object `keeper` alive for
    that long, so pass the object that owns the bytes.
    """

    def __init__(
        self, address: int, size: int, memory: object = "host", *, keeper: object = None
    ) -> None:
        self.address, self.size = unsigned(address, "the address"), unsigned(size, "the size")
        text = "host" if memory is None else str(memory).strip().lower()
        named = parse_memory("host" if text.partition(":")[0] == "cpu" else text)
        extent, self.writable = (self.address, self.size), True
        try:
            self.memory = _core.memory_holding(extent, True) if self.size else named
        except ArgumentError:
            self.memory, self.writable = _core.memory_holding(extent, False), False
        # PyTorch calls AMD's GPUs cuda too.
        found, wanted = (name.replace("hip", "cuda") for name in (self.memory, named))
        is_named = found == wanted or found.partition(":")[0] == text.replace("hip", "cuda")
        if memory is not None and not is_named:
            raise ArgumentError(
                f"the bytes at {address:#x} are in {self.memory} memory, not {named}"
            )
        self._array = plain_bytes(self.address, self.size, self.writable, keeper)

    def _as_array(self) -> Array:
        return self._array

    def __repr__(self) -> str:
        return f"Pointer({self.address:#x}, {self.size}, {self.memory!r})"


class Registration(Closing):
    """The result of `Context.register_memory`. It keeps the array registered, and alive."""

    def __init__(self, core: _core.Registration, keeper: object) -> None:
        # A tuple lets go of its last item first.
        self._held = keeper, core

    def close(self) -> None:
        """Ends the registration, and drops the reference to the array."""
        core = self._held[1]
        core.close()
        self._held = None, core


class _Kept(NamedTuple):
    extent: tuple[int, int]
    allocation: _core.HostAllocation | None
    """None if the memory can change unseen."""
    watchers: tuple[object, ...]


_kept: dict[int, _Kept] = {}
"""The host allocations of live arrays, by the address of the array or its storage object."""

# A fork would copy every page that is still pinned, or hide it from the child.
os.register_at_fork(before=_kept.clear)


def _keep(key: int, owner: object, extent: tuple[int, int], stable: bool, *held: object) -> _Kept:
    forget = _kept.pop
    watcher = weakref.ref(owner, lambda _: forget(key, None))
    kept = _Kept(extent, _core.HostAllocation(extent) if stable else None, (watcher, *held))
    _kept[key] = kept
    return kept


def _is_anonymous(address: int) -> bool:
    """The pages of a file or of shared memory can be replaced while they stay mapped."""
    # The kernel describes only pages that have been touched.
    bytes(memoryview(_core.HostBytes((address, 1), False, None)))
    try:
        with open("/proc/self/pagemap", "rb", buffering=0) as pages:
            entry = os.pread(pages.fileno(), 8, address // mmap.PAGESIZE * 8)
    except OSError:
        return False
    flags = int.from_bytes(entry, sys.byteorder)
    return bool(flags & _PAGE_PRESENT) and not flags & _PAGE_OF_FILE_OR_SHARED


@functools.cache
def _watch_storage_resizes() -> None:
    """A storage that is emptied and grown again can have new pages at its old address."""
    storage_type = sys.modules["torch"].UntypedStorage
    resize = storage_type.resize_

    @functools.wraps(resize)
    def forget_and_resize(storage: Any, *arguments: Any, **options: Any) -> Any:
        _kept.pop(storage._cdata, None)
        return resize(storage, *arguments, **options)

    storage_type.resize_ = forget_and_resize


def _kept_for_tensor(tensor: Any) -> _Kept | None:
    torch = sys.modules["torch"]
    if tensor.is_cuda or not hasattr(torch, "UntypedStorage"):
        return None
    is_modern = hasattr(tensor, "untyped_storage")
    storage = tensor.untyped_storage() if is_modern else tensor._storage()
    extent = storage.data_ptr(), storage.nbytes()
    kept = _kept.get(storage._cdata)
    if kept is not None and kept.extent == extent:
        return kept
    _watch_storage_resizes()
    if is_modern:
        return _keep(
            storage._cdata, storage, extent, storage.resizable() or _is_anonymous(extent[0])
        )
    # PyTorch 1 makes a new Python object for a storage each time, so the tensor stands for it. The
    # weak reference keeps a later storage from getting this one's key.
    return _keep(
        storage._cdata,
        tensor if tensor._base is None else tensor._base,
        extent,
        _is_anonymous(extent[0]),
        torch.multiprocessing.reductions.StorageWeakRef(storage),
    )


def _kept_for_ndarray(array: Any, ndarray: Any) -> _Kept | None:
    while isinstance(array.base, ndarray):
        array = array.base
    if not array.flags.owndata:
        return None
    # NumPy refuses to resize an array in place while there is a weak reference to it.
    extent = array.__array_interface__["data"][0], array.nbytes
    kept = _kept.get(id(array))
    if kept is not None and kept.extent == extent:
        return kept
    return _keep(id(array), array, extent, True)


def call_with_kept_registration(
    local: object, array: Array, function: Callable[..., Result], *arguments: object
) -> Result:
    """Lets `function` use the registration that stays with the array `local`, if it can have one.

    Other objects, such as a bytearray or an mmap, give no sign when their memory moves.
    """
    kept = None
    if array.extent[1] > 0:
        if is_tensor(local):
            kept = _kept_for_tensor(local)
        elif (numpy := sys.modules.get("numpy")) and isinstance(local, numpy.ndarray):
            kept = _kept_for_ndarray(local, numpy.ndarray)
    if kept is None or kept.allocation is None:
        return function(*arguments)
    result: Result = kept.allocation.call(function, *arguments)
    return result


def available_memory() -> list[str]:
    """Returns the kinds of memory that this process can use, such as ["host", "cuda:0", "sim"]."""
    prefer_bundled_hip()
    return _core.available_memory()


def copy(to: object, source: object) -> None:
    """Copies between two contiguous arrays of this process, in any kinds of memory.

    It returns when the bytes are there. `to` must be at least as large as `source`, and kernels
    that use either array must have finished.
    """
    target = resolve_contiguous(to, "the destination", True)
    origin = resolve_contiguous(source, "the source")
    _core.copy(target.extent, origin.extent)
