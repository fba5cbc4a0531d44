"""Finds out which box of which tensor each entry of a state_dict is."""

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from yonder._errors import ArgumentError
from yonder._tensors import is_tensor

Numbers = tuple[int, ...]
Place = tuple[str, Numbers | None, Numbers | None]
"""A name, a full shape and an offset. A whole tensor has only the name."""


@dataclass(frozen=True, eq=False)
class Shard:
    """Says that `tensor` is a rectangular part of a larger tensor.

    The larger tensor has the shape `full_shape`, and the part begins at the index `offset`, which
    has one number for each axis. For example, rows 4 to 7 of an 8 by 16 matrix are ``Shard(rows,
    (8, 16), (4, 0))``. `tensor` may be a view with any strides, such as some rows of a fused
    weight.
    """

    tensor: Any
    full_shape: Sequence[int]
    offset: Sequence[int]

    def __post_init__(self) -> None:
        if not _is_array(self.tensor):
            raise ArgumentError(f"a Shard takes a tensor, not a {type(self.tensor).__name__}")
        for field in ("full_shape", "offset"):
            given = getattr(self, field)
            try:
                object.__setattr__(self, field, tuple(map(operator.index, given)))
            except TypeError:
                raise ArgumentError(
                    f"a Shard's {field} has an integer for each axis, and {given!r} does not"
                ) from None


def _is_array(value: object) -> bool:
    """Bytes and NumPy's scalars have buffers, but a state_dict does not mean them as tensors."""
    return (
        is_tensor(value)
        or hasattr(value, "__dlpack__")
        or hasattr(value, "__cuda_array_interface__")
    )


def _cutting_order(placements: Sequence[Any], sizes: Numbers, cutters: list[int]) -> list[int]:
    """Orders the mesh axes that cut one axis of a tensor, from the coarsest cut to the finest."""
    if not cutters:
        return []
    first, rest = cutters[0], _cutting_order(placements, sizes, cutters[1:])
    factor = getattr(placements[first], "split_factor", 1)
    if factor == 1:
        return [first, *rest]
    # FSDP2 marks in this way that it cuts up what tensor parallelism has left.
    if factor != math.prod(sizes[later] for later in rest):
        raise ArgumentError(f"its placement {placements[first]} is not one box; give it as Shards")
    return [*rest, first]


@functools.lru_cache(4096)
def _box_of(
    full_shape: Numbers, placements: tuple[Any, ...], sizes: Numbers, coordinate: Numbers
) -> tuple[Numbers, Numbers]:
    """Returns the offset and the shape of a DTensor's local part."""
    cutters: list[list[int]] = [[] for _ in full_shape]
    for mesh_axis, placement in enumerate(placements):
        if hasattr(placement, "dim"):
            cutters[placement.dim].append(mesh_axis)
        elif not placement.is_replicate():
            raise ArgumentError(f"its placement {placement} has no final values; redistribute it")
    offset, shape = [], []
    for count, mesh_axes in zip(full_shape, cutters, strict=True):
        kept = range(count)
        for mesh_axis in _cutting_order(placements, sizes, mesh_axes):
            chunk = -(-len(kept) // sizes[mesh_axis])
            kept = kept[chunk * coordinate[mesh_axis] :][:chunk]
        offset.append(kept.start)
        shape.append(len(kept))
    return tuple(offset), tuple(shape)


class Entries:
    """The tensors of a state_dict, each with its place, and the keys of everything else."""

    def __init__(self, state_dict: Mapping[str, object]) -> None:
        if not isinstance(state_dict, Mapping):
            raise ArgumentError(
                f"give a mapping such as model.state_dict(), not a {type(state_dict).__name__}"
            )
        self.places: list[Place] = []
        self.tensors: list[Any] = []
        self.skipped: list[str] = []
        self._meshes: dict[int, tuple[Numbers, Sequence[int] | None]] = {}
        for name, value in state_dict.items():
            if isinstance(value, Shard):
                self._add_shard(name, value)
            elif _is_array(value):
                self._add_tensor(name, value)
            elif isinstance(value, list | tuple) and any(isinstance(one, Shard) for one in value):
                for one in value:
                    if not isinstance(one, Shard):
                        raise ArgumentError(f"{name!r} has a {type(one).__name__} among its Shards")
                    self._add_shard(name, one)
            else:
                self.skipped.append(name)

    def _add_shard(self, name: str, shard: Any) -> None:
        self.places.append((name, shard.full_shape, shard.offset))
        self.tensors.append(shard.tensor)

    def _add_tensor(self, name: str, tensor: Any) -> None:
        if (local := getattr(tensor, "_local_tensor", None)) is None:
            self.places.append((name, None, None))
            self.tensors.append(tensor)
            return
        mesh = tensor.device_mesh
        if id(mesh) not in self._meshes:
            self._meshes[id(mesh)] = tuple(mesh.shape), mesh.get_coordinate()
        sizes, coordinate = self._meshes[id(mesh)]
        if coordinate is None:  # This rank is outside the mesh, and holds nothing.
            return
        full_shape = tuple(tensor.shape)
        try:
            offset, shape = _box_of(full_shape, tuple(tensor.placements), sizes, tuple(coordinate))
            if not math.prod(shape) and not local.numel():
                # PyTorch gives empty parts various shapes.
                local = local.new_empty(shape)
            if local.shape != shape:
                raise ArgumentError(
                    f"its placements give this rank {list(shape)}, but it has {list(local.shape)}; "
                    "give it as a Shard"
                )
        except ArgumentError as error:
            raise ArgumentError(f"cannot use the DTensor {name!r}: {error}") from None
        self.places.append((name, full_shape, offset))
        self.tensors.append(local)
