"""Descriptor lists, and the forms in which callers give them."""

import array
import enum
import io
import itertools
import pickle
import sys
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy

from yonder.nixl._errors import nixlMismatchError, nixlNotFoundError, unsupported

Rows = Any
"""A NumPy array of uint64. Each row is an address, a size and a device."""


class nixl_mem_t(enum.IntEnum):
    """NIXL's types of memory. Yonder moves only DRAM_SEG (host) and VRAM_SEG (GPU) memory."""

    DRAM_SEG = 0
    VRAM_SEG = 1
    BLK_SEG = 2
    OBJ_SEG = 3
    FILE_SEG = 4


MEMORY_TYPES = {
    "DRAM": nixl_mem_t.DRAM_SEG,
    "VRAM": nixl_mem_t.VRAM_SEG,
    "BLOCK": nixl_mem_t.BLK_SEG,
    "OBJ": nixl_mem_t.OBJ_SEG,
    "FILE": nixl_mem_t.FILE_SEG,
    "cpu": nixl_mem_t.DRAM_SEG,
    "cuda": nixl_mem_t.VRAM_SEG,
}


def require_memory(kind: nixl_mem_t) -> nixl_mem_t:
    if kind > nixl_mem_t.VRAM_SEG:
        raise unsupported(f"the storage type {kind.name}")
    return kind


def parse_memory_type(name: str | None) -> nixl_mem_t:
    if name not in MEMORY_TYPES:
        raise ValueError(
            f"descriptors that are not tensors need mem_type DRAM or VRAM, not {name!r}"
        )
    return MEMORY_TYPES[name]


def as_rows(table: Any, columns: int) -> Rows:
    """Returns an array of 64-bit integers as Rows, without a copy if it can."""
    if table.ndim != 2 or table.shape[1] != columns or table.dtype not in ("uint64", "int64"):
        raise ValueError(
            f"descriptors are an array of uint64 or int64 with {columns} columns, not "
            f"{table.dtype}{list(table.shape)}"
        )
    return numpy.ascontiguousarray(table).view(numpy.uint64)


class DescriptorList:
    """Ranges of one type of memory. Each is a tuple that starts with address, size and device."""

    _fields = 3

    def __init__(self, type: nixl_mem_t, descs: Any = 0) -> None:
        self._type = nixl_mem_t(type)
        self._numbers = array.array("Q")
        self._notes: dict[int, bytes] = {}
        if isinstance(descs, int):
            self._numbers.frombytes(bytes(24 * descs))
        elif isinstance(descs, numpy.ndarray):
            self._numbers.frombytes(as_rows(descs, 3).reshape(-1).view(numpy.uint8))
        elif self._fields == 3 and set(map(len, descs)) <= {3}:
            # LMCache gives a tuple for each page of its pool.
            self._numbers.extend(itertools.chain.from_iterable(descs))
        else:
            for descriptor in descs:
                self.addDesc(descriptor)

    def _rows(self) -> Rows:
        """Returns a copy, because the list may change afterwards."""
        return numpy.array(self._numbers, numpy.uint64).reshape(-1, 3)

    def _store(self, index: int, descriptor: Sequence[Any]) -> None:
        if len(descriptor) != self._fields:
            raise ValueError(f"each descriptor has {self._fields} fields, unlike {descriptor!r}")
        self._numbers[3 * index : 3 * index + 3] = array.array("Q", descriptor[:3])
        if self._fields > 3:
            note = descriptor[3]
            self._notes[index] = note.encode() if isinstance(note, str) else bytes(note)

    def _position(self, index: int) -> int:
        return range(self.descCount())[index]

    def getType(self) -> nixl_mem_t:
        """Returns the type of memory that all the descriptors are in."""
        return self._type

    def descCount(self) -> int:
        """Returns the number of descriptors."""
        return len(self._numbers) // 3

    def isEmpty(self) -> bool:
        """Returns whether the list has no descriptors."""
        return not self._numbers

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        index = self._position(index)
        return (*self._numbers[3 * index : 3 * index + 3], self._notes.get(index, b""))[
            : self._fields
        ]

    def __setitem__(self, index: int, descriptor: Sequence[Any]) -> None:
        self._store(self._position(index), descriptor)

    def addDesc(self, descriptor: Sequence[Any]) -> None:
        """Appends a descriptor, which is given as a tuple."""
        self._store(self.descCount(), descriptor)

    append = addDesc

    def index(self, descriptor: Sequence[Any]) -> int:
        """Returns the position of the first descriptor with this address, size and device.

        Raises `nixlNotFoundError` if there is none.
        """
        for index, row in enumerate(self._rows().tolist()):
            if row == list(descriptor[:3]):
                return index
        raise nixlNotFoundError(f"the list has no descriptor {descriptor!r}")

    def remDesc(self, index: int) -> None:
        """Removes the descriptor at that position."""
        index = self._position(index)
        del self._numbers[3 * index : 3 * index + 3]
        self._notes = {at - (at > index): note for at, note in self._notes.items() if at != index}

    def clear(self) -> None:
        """Removes all descriptors."""
        del self._numbers[:]
        self._notes.clear()

    def print(self) -> None:
        """Prints the list to standard output, with one descriptor on each line."""
        print(repr(self), *(self[index] for index in range(self.descCount())), sep="\n")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.descCount()} {self._type.name} descriptors>"

    def __getstate__(self) -> tuple[int, bytes, dict[int, bytes]]:
        notes = {index: note for index, note in self._notes.items() if note}
        return int(self._type), self._rows().astype("<u8", copy=False).tobytes(), notes

    def __setstate__(self, state: tuple[int, bytes, dict[int, bytes]]) -> None:
        rows = numpy.frombuffer(state[1], "<u8").reshape(-1, 3)
        DescriptorList.__init__(self, nixl_mem_t(state[0]), rows.astype(numpy.uint64, copy=False))
        self._notes = dict(state[2])

    def __eq__(self, other: Any) -> bool:
        return type(other) is type(self) and self.__getstate__() == other.__getstate__()

    __hash__ = None  # type: ignore[assignment]


class nixlXferDList(DescriptorList):
    """A list of ranges to transfer. Each is a tuple of an address, a size and a device number.

    `descs` is a sequence of such tuples, a NumPy array with three columns, or a number of empty
    descriptors. The list can be indexed and pickled.
    """

    # Pickles name the class, so they must not depend on a private module.
    __module__ = "yonder.nixl"


class nixlRegDList(DescriptorList):
    """A list of ranges to register. It is like `nixlXferDList`, but each tuple has a fourth field.

    That field is for NIXL's storage back ends. Yonder keeps it, but does not use it.
    """

    __module__ = "yonder.nixl"
    _fields = 4

    def trim(self) -> nixlXferDList:
        """Returns the same ranges as a list to transfer, without the fourth field."""
        return nixlXferDList(self._type, self._rows())


List = TypeVar("List", nixlXferDList, nixlRegDList)


def _from_tensors(kind: type[List], tensors: Sequence[Any]) -> List:
    rows = numpy.empty((len(tensors), 3), numpy.uint64)
    for index, tensor in enumerate(tensors):
        if not tensor.is_contiguous():
            raise ValueError(
                f"tensor {index} is not contiguous; give the tensor that it is a view of"
            )
        if tensor.device != tensors[0].device:
            raise ValueError(f"one list has tensors on {tensors[0].device} and on {tensor.device}")
        size = tensor.numel() * tensor.element_size()
        rows[index] = tensor.data_ptr(), size, max(tensor.get_device(), 0)
    return kind(nixl_mem_t.DRAM_SEG if tensors[0].get_device() < 0 else nixl_mem_t.VRAM_SEG, rows)


def make_list(kind: type[List], descs: Any, mem_type: str | None) -> List:
    """Takes such a list, tuples, an array of three columns, a tensor or tensors."""
    if isinstance(descs, kind):
        return descs
    if isinstance(descs, DescriptorList):
        raise TypeError(f"this call takes a {kind.__name__}, not a {type(descs).__name__}")
    if torch := sys.modules.get("torch"):
        if isinstance(descs, torch.Tensor):
            return _from_tensors(kind, [descs])
        if len(descs) > 0 and isinstance(descs[0], torch.Tensor):
            return _from_tensors(kind, descs)
    return kind(parse_memory_type(mem_type), descs)


class _ListUnpickler(pickle.Unpickler):
    """Lists come from other processes, so loading one must not be able to run code."""

    def find_class(self, module: str, name: str) -> type:
        for kind in (nixlXferDList, nixlRegDList):
            if (module, name) == (kind.__module__, kind.__name__):
                return kind
        if module.startswith("nixl"):
            raise nixlMismatchError(
                "the list comes from the real NIXL; start both sides with 'python -m yonder.nixl'"
            )
        raise nixlMismatchError(f"the bytes hold no descriptor list, but {f'{module}.{name}'!r}")


def deserialize(serialized: bytes) -> Any:
    try:
        return _ListUnpickler(io.BytesIO(serialized)).load()
    except nixlMismatchError:
        raise
    except Exception as error:
        raise nixlMismatchError(f"the serialised list is damaged: {error!r}") from error
