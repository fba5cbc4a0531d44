"""The local arrays of a batch or table, and what each transfer has to check about them."""

import copy
import sys
from collections.abc import Callable
from typing import Any

from yonder._arrays import resolve
from yonder._core import Array
from yonder._errors import ArgumentError
from yonder._streams import Stream, current_torch_stream
from yonder._tensors import is_storage, is_tensor, version_raiser


class TorchStreams:
    """Remembers where tensors lie, because the current stream may differ at each transfer."""

    def __init__(self) -> None:
        self.gpus: frozenset[int] = frozenset()
        self.has_pinned = False

    def add(self, value: Any) -> None:
        if value.device.type == "cuda":
            self.gpus |= {value.device.index}
        else:
            self.has_pinned = True

    def now(self) -> list[Stream]:
        if self.has_pinned:
            cuda = sys.modules["torch"].cuda
            if not self.gpus:
                return [current_torch_stream(None)]
            # A transfer follows one stream, so this call waits for the pinned tensors' stream.
            if cuda.current_device() not in self.gpus:
                cuda.current_stream().synchronize()
        return [current_torch_stream(gpu) for gpu in self.gpus]


class LocalArrays:
    """Keeps arrays alive. It only grows, so a transfer that holds it loses none of its memory."""

    def __init__(self) -> None:
        self.writable = True
        self.torch_streams = TorchStreams()
        self.storages: list[Any] = []
        self.storage_sizes: list[int] = []
        self._storage_addresses: list[int] = []
        self._tensors: list[object] = []
        self._others: list[Array] = []
        self._with_streams: list[object] = []

    def copy(self) -> "LocalArrays":
        twin = LocalArrays()
        vars(twin).update({name: copy.copy(held) for name, held in vars(self).items()})
        return twin

    def add(self, local: object, array: Array) -> None:
        self.writable &= array.writable
        if not is_storage(storage := array.keeper):
            self._others.append(array)
            if array.stream:
                self._with_streams.append(local)
            return
        if array.stream:
            self.torch_streams.add(local)
        if is_tensor(local):
            self._tensors.append(local)
        self.storages.append(storage)
        self._storage_addresses.append(storage.data_ptr())
        self.storage_sizes.append(storage.nbytes())

    def is_stored(self) -> bool:
        return not self.storages or (
            ask_each(self.storages, "data_ptr") == self._storage_addresses
            and ask_each(self.storages, "nbytes") == self.storage_sizes
        )

    def require_stored(self) -> None:
        if not self.is_stored():
            raise ArgumentError(
                "the storage of one of the tensors was freed or resized after it was added; "
                "prepare the batch or table again"
            )

    def streams(self) -> list[Stream | None]:
        """Looks the streams up again, because the current stream may have changed since `add`."""
        others = [resolve(local, "the batch's memory").stream for local in self._with_streams]
        return [*self.torch_streams.now(), *others]

    def note_change(self) -> None:
        if self._tensors:
            version_raiser()(self._tensors)


def ask_each(storages: list[Any], method: str) -> list[int]:
    ask: Callable[[Any], int] = getattr(type(storages[0]), method)
    return list(map(ask, storages))
