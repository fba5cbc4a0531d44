"""Memory that Yonder allocates, registers or maps."""

from typing import Any, TypeVar

from yonder import _core
from yonder._arrays import Array, resolve
from yonder._errors import ArgumentError

Self = TypeVar("Self")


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
        self.size = size if self.address else 0
        self.memory = memory

    def _as_array(self) -> Array:
        if self._keeper is None or not self.address:
            raise ArgumentError(f"the {type(self).__name__} is closed, or has no memory")
        return Array(
            (self.address, self.size), "uint8", (self.size,), self._writable, None, self._keeper
        )

    def view(self) -> memoryview:
        """Host memory, for numpy.frombuffer or torch.frombuffer. It keeps the bytes allocated."""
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
        """The memory goes once no region, transfer or view uses it."""
        self._keeper = None


class Buffer(_Bytes):
    """From `Context.allocate`. It is registered once, and takes the fastest paths."""


class Mapping(_Bytes):
    """From `RemoteRegion.map`. It is false if there is no mapping, and `reason` then says why."""

    def __init__(self, keeper: _core.Mapping, size: int, memory: str, writable: bool) -> None:
        super().__init__(keeper, size, memory, writable)
        self.reason = keeper.reason()

    def __bool__(self) -> bool:
        return bool(self.address)


class Registration(Closing):
    """From `Context.register`."""

    def __init__(self, core: _core.Registration, keeper: object) -> None:
        # A tuple lets go of its last item first.
        self._held: tuple[object, ...] = keeper, core

    def close(self) -> None:
        self._held = ()


def available_memory() -> list[str]:
    """Such as ["host", "cuda:0", "sim"]."""
    return _core.available_memory()


def copy(to: object, source: object) -> None:
    """Copies between any two kinds of memory. Kernels that use either must have finished."""
    arrays = resolve(to, "the destination", writable=True), resolve(source, "the source")
    _core.copy(arrays[0].extent, arrays[1].extent)
