"""The memory that an agent has registered."""

import base64
import collections
import contextlib
from dataclasses import dataclass

import yonder
from yonder.nixl._errors import nixlBackendError, nixlNotFoundError
from yonder.nixl._lists import DescriptorList, nixl_mem_t, require_memory
from yonder.nixl._memory_map import MemoryMap, Range

_Key = tuple[nixl_mem_t, int, int]


@dataclass
class _Registered:
    range: Range
    pointer: yonder.Pointer
    registration: yonder.Registration
    region: yonder.Region
    times: int = 0


def _keys_of(descs: DescriptorList) -> "collections.Counter[_Key]":
    """Leaves out empty ranges, which need no registration."""
    kind = require_memory(descs.getType())
    return collections.Counter(
        (kind, address, size) for address, size, _ in descs._rows().tolist() if size > 0
    )


class Registry:
    """Each range is exposed to peers, and is kept registered for this side's transfers.

    The agent's lock guards it. A call that raises changes nothing.
    """

    def __init__(self, context: yonder.Context) -> None:
        self.memory = MemoryMap("this agent's registered memory")
        self.version = 0
        """It grows with each change, and is at least the highest serial."""
        self._context = context
        self._registered: dict[_Key, _Registered] = {}

    def _register(self, key: _Key, serial: int, undo: contextlib.ExitStack) -> _Registered:
        _, address, size = key
        pointer = yonder.Pointer(address, size, None)
        registration = undo.enter_context(self._context.register_memory(pointer))
        access: yonder.Access = "read_write" if pointer.writable else "read"
        region = undo.enter_context(self._context.expose(f"nixl/{serial}", pointer, access))
        descriptor = base64.b64encode(region.descriptor.to_bytes()).decode()
        return _Registered(Range(*key, serial, descriptor), pointer, registration, region)

    def add(self, descs: DescriptorList) -> None:
        keys, added = _keys_of(descs), {}
        with contextlib.ExitStack() as undo:
            for key in (key for key in keys if key not in self._registered):
                self.version += 1
                try:
                    added[key] = self._register(key, self.version, undo)
                except yonder.Error as error:
                    raise nixlBackendError(
                        f"cannot register {key[2]} bytes at {key[1]:#x}: {error}"
                    ) from error
            undo.pop_all()
        self._registered |= added
        for registered in added.values():
            self.memory.add(registered.range)
        for key, times in keys.items():
            self._registered[key].times += times

    def find(self, descs: DescriptorList) -> list[Range]:
        return [self._entry(key).range for key in _keys_of(descs)]

    def _entry(self, key: _Key, times: int = 1) -> _Registered:
        if key not in self._registered or self._registered[key].times < times:
            raise nixlNotFoundError(f"{key[2]} bytes at {key[1]:#x} are not a registered range")
        return self._registered[key]

    def remove(self, descs: DescriptorList) -> list[_Registered]:
        """Returns what nobody has registered any more, for `close`."""
        keys, unused = _keys_of(descs), []
        entries = [self._entry(key, times) for key, times in keys.items()]
        for (key, times), entry in zip(keys.items(), entries, strict=True):
            entry.times -= times
            if entry.times == 0:
                unused.append(self._registered.pop(key))
                self.memory.remove(entry.range.serial)
        self.version += 1
        return unused

    @staticmethod
    def close(unused: list[_Registered]) -> None:
        """This waits for peers, so it runs without the agent's lock."""
        yonder.Regions({str(entry.range.serial): entry.region for entry in unused}).close()
        for entry in unused:
            entry.registration.close()

    def pointer_to(self, registered: Range) -> yonder.Pointer:
        return self._registered[registered.kind, registered.address, registered.size].pointer

    def require_registered(self, ranges: frozenset[Range]) -> None:
        for one in ranges:
            if one.serial not in self.memory.ranges:
                raise nixlNotFoundError(
                    f"the {one.size} bytes at {one.address:#x} have been deregistered; prepare the "
                    "transfer again"
                )
