"""Binds a plan to memory at both ends, and runs it."""

import collections
import math
from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy

from yonder._arrays import resolve
from yonder._batches import Batch
from yonder._context import Context
from yonder._errors import ArgumentError
from yonder._memory import Registration
from yonder._tensors import is_tensor
from yonder._transfers import Transfer
from yonder.weights._deadline import Deadline
from yonder.weights._holdings import Holdings
from yonder.weights._links import Link, blaming
from yonder.weights._plan import Plan, Slab

_WAVES_IN_FLIGHT = 2

Gate = Callable[[int, bool], bool]
"""Says whether a wave may start. If its second argument is true, it waits until so."""


class _Converter:
    """Slabs of another dtype arrive in scratch memory, which each wave in flight has a part of."""

    def __init__(self, plan: Plan, holdings: Holdings) -> None:
        self._holdings, self._part_bytes = holdings, plan.scratch_bytes
        self._parts = min(_WAVES_IN_FLIGHT, len(plan.wave_ends))
        self.scratch: dict[Any, Any] = {}
        self._copies: dict[int, list[tuple[Any, Any]]] = {}

    def add(self, slab: Slab, place: int) -> Any:
        """Returns the tensor that the slab must arrive in."""
        tensor = self._holdings.tensors[slab.row]
        try:
            import torch

            # PyTorch would end the process if it were given a negative stride.
            if min(self._holdings.arrays[slab.row].strides, default=0) < 0:
                raise ValueError("it has a negative stride")
            whole = torch.atleast_1d(tensor if is_tensor(tensor) else torch.from_dlpack(tensor))
        except Exception as error:
            name = self._holdings.layout.names[slab.row]
            message = f"{name!r} is published as {slab.dtype}, and PyTorch cannot convert it here"
            raise ArgumentError(f"{message}: {error}") from error
        if whole.device not in self.scratch:
            size = self._parts * self._part_bytes
            self.scratch[whole.device] = whole.new_empty(size, dtype=torch.uint8)
        start = slab.wave % self._parts * self._part_bytes + place
        raw = self.scratch[whole.device][start : start + math.prod(slab.shape) * slab.item_size]
        arrived = raw.view(getattr(torch, slab.dtype)).view(slab.shape)
        box = tuple(map(slice, slab.start, numpy.add(slab.start, slab.shape)))
        self._copies.setdefault(slab.wave, []).append((whole[box], arrived))
        return arrived

    def finish(self, wave: int) -> None:
        if wave in self._copies:
            import torch

            with torch.inference_mode():
                for destination, arrived in self._copies[wave]:
                    destination.copy_(arrived)
            self.synchronize()

    def synchronize(self) -> None:
        for device in self.scratch:
            if device.type == "cuda":
                import torch

                torch.cuda.current_stream(device).synchronize()


def _has_overlaps(shape: Sequence[int], strides: Sequence[int]) -> bool:
    return any(count > 1 and not stride for count, stride in zip(shape, strides, strict=True))


class Mover:
    """Has a batch for each source in each wave. It is valid while no tensor changes address."""

    def __init__(
        self,
        context: Context,
        plan: Plan,
        holdings: Holdings,
        links: Sequence[Link],
        deadline: Deadline,
    ) -> None:
        self.plan, self.holdings = plan, holdings
        self._converter = _Converter(plan, holdings)
        self._registrations: list[Registration] | None = None
        self._waves: list[list[tuple[Link, Batch]]] = [[] for _ in plan.wave_ends]
        rows = self._rows()
        waves = numpy.array([slab.wave for slab in plan.slabs], "int64")[plan.slab]
        openings = []
        for source, pieces in _groups(plan.source):
            with blaming(link := links[source]):
                numbers, rows[pieces, 0] = numpy.unique(plan.region[pieces], return_inverse=True)
                openings.append((link, pieces, link.start_opening(numbers.tolist(), deadline)))
        for link, pieces, finish_opening in openings:
            with blaming(link):
                remotes = finish_opening()
            if self._registrations is None and remotes[0]._keeps_registrations():
                self._register_host_memory(context)
            for wave, among in _groups(waves[pieces]):
                self._waves[wave].append((link, _batch_of(remotes, rows[pieces[among]])))

    def _rows(self) -> Any:
        """Returns a row for each piece, as `add_boxes` takes it, with no region yet."""
        plan, layout, axes = self.plan, self.holdings.layout, self.plan.shape.shape[1]
        spans = numpy.zeros((len(plan.slabs), 3), "int64")
        firsts = numpy.zeros(len(plan.slabs), "int64")
        origins, strides = numpy.zeros((2, len(plan.slabs), axes), "int64")
        for number, slab in enumerate(plan.slabs):
            array, origins[number] = self.holdings.arrays[slab.row], layout.offset[slab.row, :axes]
            if _has_overlaps(array.shape, array.strides):
                raise ArgumentError(f"cannot fill {layout.names[slab.row]!r}: its items overlap")
            if slab.scratch is not None:
                array = resolve(self._converter.add(slab, slab.scratch), "the scratch memory")
                origins[number, : len(slab.start)] += slab.start
            spans[number] = *array.extent, slab.item_size
            firsts[number] = array.address - array.extent[0]
            strides[number, : len(array.strides)] = array.strides
        own = strides[plan.slab]
        offsets = firsts[plan.slab] + ((plan.start - origins[plan.slab]) * own).sum(1)
        columns = plan.region, spans[plan.slab], plan.offset, offsets, plan.shape, plan.strides, own
        return numpy.column_stack(columns)

    def _register_host_memory(self, context: Context) -> None:
        """Registers the host destinations once, because each batch would otherwise do it again."""
        direct = {slab.row for slab in self.plan.slabs if slab.scratch is None}
        arrays = [
            *(self.holdings.tensors[row] for row in direct),
            *self._converter.scratch.values(),
        ]
        self._registrations = [
            context.register_memory(array)
            for array in arrays
            if not getattr(array, "is_cuda", False)
        ]

    def run(self, done: int, gate: Gate | None, deadline: Deadline) -> Generator[int, None, None]:
        """Goes on after `done` waves, and yields that number as it grows.

        However it ends, no transfer is running afterwards.
        """
        self.holdings.synchronize()
        self._converter.synchronize()
        running: collections.deque[list[tuple[Link, Transfer]]] = collections.deque()
        try:
            while done < len(self._waves):
                for wave in range(
                    done + len(running), min(done + _WAVES_IN_FLIGHT, len(self._waves))
                ):
                    if gate and not gate(wave, not running):
                        break
                    running.append([])
                    for link, batch in self._waves[wave]:
                        transfer = link.peer.read(batch, after=None, timeout=deadline.left())
                        running[-1].append((link, transfer))
                for link, transfer in running[0]:
                    with blaming(link):
                        transfer.wait(deadline.left())
                running.popleft()
                self._converter.finish(done)
                done += 1
                yield done
        finally:
            transfers = [transfer for wave in running for _, transfer in wave]
            for transfer in transfers:
                transfer.cancel()
            for transfer in transfers:
                transfer.close()


def _groups(keys: Any) -> list[tuple[int, Any]]:
    """Returns each key with the indices where it stands."""
    order = numpy.argsort(keys, kind="stable")
    values, starts = numpy.unique(keys[order], return_index=True)
    return list(zip(values.tolist(), numpy.split(order, starts)[1:], strict=True))


def _batch_of(remotes: Sequence[Any], rows: Any) -> Batch:
    used, rows[:, 0] = numpy.unique(rows[:, 0], return_inverse=True)
    batch = Batch()
    batch._core.add_boxes(
        [remotes[number]._core for number in used.tolist()], resolve(rows, "rows")
    )
    return batch
