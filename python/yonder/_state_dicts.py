"""Remembers how a `state_dict` was moved, so that moving it again opens and plans nothing."""

import collections
import functools
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from yonder import _core
from yonder._arrays import resolve
from yonder._batches import Batch
from yonder._local_arrays import TorchStreams, ask_each
from yonder._regions import RemoteRegion
from yonder._tensors import tensor_reader

_MOST_PLANS = 4096


class Repeat(NamedTuple):
    """A batch that was made before, and what keeps its memory alive this time."""

    core: _core.Batch
    storages: list[Any]
    streams: TorchStreams


def fingerprint_of(values: list[object]) -> bytes | None:
    reader = tensor_reader() if "torch" in sys.modules else None
    return reader.fingerprint(values) if reader else None


def _forget(batches: list[_core.Batch], _storage: object) -> None:
    batches.clear()


class _KeptBatch:
    """A batch that keeps no tensor alive, and drops its registrations once any tensor is freed."""

    def __init__(self, batch: Batch, fingerprint: bytes) -> None:
        arrays = batch._arrays
        self._batches = [batch._core]
        self._fingerprint = fingerprint
        forget = functools.partial(_forget, self._batches)
        self._storages = [weakref.ref(storage, forget) for storage in arrays.storages]
        self._sizes = arrays.storage_sizes
        self._streams = arrays.torch_streams

    def repeat_for(self, values: list[object]) -> Repeat | None:
        storages = list(map(weakref.ref.__call__, self._storages))
        batches = self._batches[:]
        if (
            batches
            and fingerprint_of(values) == self._fingerprint
            and ask_each(storages, "nbytes") == self._sizes
        ):
            return Repeat(batches[0], storages, self._streams)
        return None


class Plan:
    """The open regions for some keys, and the batch that last moved them."""

    def __init__(self, keys: tuple[str, ...], remotes: Sequence[RemoteRegion]) -> None:
        self.keys = keys
        self._remotes = remotes
        self._watch = _core.RegionWatch([remote._core for remote in remotes])
        self._kept: _KeptBatch | None = None

    def is_open(self) -> bool:
        return not self._watch.any_closed()

    def repeat_for(self, values: list[object]) -> Repeat | None:
        """Returns nothing unless the tensors lie just as they did the last time."""
        kept = self._kept
        return kept.repeat_for(values) if kept else None

    def batch_for(self, values: list[object]) -> Batch:
        self._kept = None
        batch = Batch()
        for key, local, remote in zip(self.keys, values, self._remotes, strict=True):
            array = resolve(local, repr(key))
            batch._add(batch._core.add, remote, local, array, remote._end_for(array, None), array)
        fingerprint = fingerprint_of(values)
        # A host tensor can get new pages at its old address, which a registration would miss.
        if fingerprint and (
            not self._remotes[0]._keeps_registrations()
            or all(getattr(value, "is_cuda", False) for value in values)
        ):
            self._kept = _KeptBatch(batch, fingerprint)
        return batch


class Plans:
    """One peer's plans, of which the oldest makes way."""

    def __init__(self) -> None:
        self._plans: collections.OrderedDict[tuple[str, tuple[str, ...]], Plan]
        self._plans = collections.OrderedDict()
        self._next_sweep = 0
        self._lock = threading.Lock()

    def find(
        self,
        prefix: str,
        keys: tuple[str, ...],
        open_all: Callable[[list[str]], Sequence[RemoteRegion]],
    ) -> Plan:
        with self._lock:
            if (plan := self._plans.get((prefix, keys))) and plan.is_open():
                return plan
        plan = Plan(keys, open_all([prefix + key for key in keys]))
        with self._lock:
            if len(self._plans) >= self._next_sweep:
                for name in [name for name, old in self._plans.items() if not old.is_open()]:
                    del self._plans[name]
                self._next_sweep = 2 * len(self._plans)
            self._plans[prefix, keys] = plan
            if len(self._plans) > _MOST_PLANS:
                self._plans.popitem(last=False)
        return plan

    def clear(self) -> None:
        with self._lock:
            self._plans.clear()
