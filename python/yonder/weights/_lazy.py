"""Tensors that stand for published ones, so that a framework's own loader says what it needs."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map_only

from yonder._errors import ArgumentError
from yonder.weights._layout import Layout, Row
from yonder.weights._shards import Shard
from yonder.weights._subscriber import Snapshot


class _Box(NamedTuple):
    offset: list[int]
    shape: list[int]
    axes: dict[int, int]
    """Maps each of the view's axes that has several items to the full tensor's axis."""


def _box_of(view: Any, full_shape: tuple[int, ...]) -> _Box | None:
    """Returns None if the view is not a box, as after a reshape or with a step."""
    steps = [math.prod(full_shape[axis + 1 :]) for axis in range(len(full_shape))]
    offset = [view.storage_offset() // step % n for step, n in zip(steps, full_shape, strict=True)]
    free = {step: axis for axis, step in enumerate(steps) if full_shape[axis] > 1}
    box = _Box(offset, [1] * len(full_shape), {})
    for own, (count, stride) in enumerate(zip(view.shape, view.stride(), strict=True)):
        if count > 1:
            axis = free.pop(stride, None)
            if axis is None or offset[axis] + count > full_shape[axis]:
                return None
            box.shape[axis], box.axes[own] = count, axis
    return box


class Loading:
    """One pass of a loader over a version. In a rehearsal, a copy only notes what it wants."""

    def __init__(self, snapshot: Snapshot, is_rehearsal: bool = False) -> None:
        self.snapshot, self.is_rehearsal = snapshot, is_rehearsal
        self.key: str | None = None
        """The name of the tensor that the loader has taken last."""
        self._wanted: list[Row] = []

    def tensors(self) -> Iterator[tuple[str, Any]]:
        for key, (dtype, shape) in self.snapshot.tensors.items():
            view = torch.empty(shape, dtype=getattr(torch, dtype), device="meta")
            self.key = key
            yield key, LazyTensor(self, key, view)

    def read(self, key: str, into: Any, offset: list[int]) -> Any:
        full_shape = self.snapshot.tensors[key][1]
        if into.is_meta:
            dtype, box = str(into.dtype).removeprefix("torch."), (offset, into.shape, into.stride())
            self._wanted.append(
                Row(key, dtype, into.itemsize, len(self._wanted), 0, full_shape, *box)
            )
        else:
            self.snapshot.read({key: Shard(into, full_shape, offset)})
        return into

    def check(self) -> None:
        """Raises what the rehearsed copies would, for a gap or a lossy conversion."""
        self.snapshot._leased_route().plan(Layout.of(self._wanted), None)


class LazyTensor(torch.Tensor):  # type: ignore[misc]
    """Slicing it moves nothing. Copying it pulls just that slice, straight into the destination.

    Any other operation first pulls the slice into a tensor of its own.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls: Any, loading: Loading, key: str, view: Any) -> Any:
        """`view` is a meta tensor, which knows how the slice lies in the full tensor."""
        return torch.Tensor._make_wrapper_subclass(
            cls, view.shape, view.stride(), view.storage_offset(), dtype=view.dtype, device="cpu"
        )

    def __init__(self, loading: Loading, key: str, view: Any) -> None:
        self._loading, self._key, self._view = loading, key, view
        self._full_shape = loading.snapshot.tensors[key][1]

    def __repr__(self) -> str:
        return f"<{list(self.shape)} of the published {self._key!r}>"

    def _pulled(self, dtype: Any = None, device: Any = "cpu") -> Any:
        view, full_shape = self._view, self._full_shape
        like = torch.empty(0, dtype=dtype or view.dtype, device=device)
        if not view.numel():
            return like.new_empty(view.shape)
        if not full_shape:
            return self._loading.read(self._key, like.new_empty(()), []).expand(view.shape)
        if box := _box_of(view, full_shape):
            part = self._loading.read(self._key, like.new_empty(box.shape), box.offset)
            strides = [part.stride(box.axes[n]) if n in box.axes else 1 for n in range(view.dim())]
            return part.as_strided(view.shape, strides)
        row = math.prod(full_shape[1:])
        first, inside = divmod(view.storage_offset(), row)
        reach = sum((n - 1) * step for n, step in zip(view.shape, view.stride(), strict=True))
        rows = like.new_empty((inside + reach) // row + 1, *full_shape[1:])
        self._loading.read(self._key, rows, [first, *[0] * (len(full_shape) - 1)])
        return rows.as_strided(view.shape, view.stride(), inside)

    def _copy_to(self, destination: Any) -> None:
        if self._loading.is_rehearsal:
            destination = torch.empty(destination.shape, dtype=destination.dtype, device="meta")
        elif destination.is_meta:
            return
        if not destination.numel():
            return
        box = _box_of(self._view, self._full_shape) if destination.shape == self.shape else None
        # PyTorch transposes faster than a transfer of single items does.
        if box and list(box.axes.values()) == sorted(box.axes.values()):
            self._loading.read(self._key, destination.view(box.shape), box.offset)
        else:
            destination.copy_(self._pulled(destination.dtype, destination.device))

    @classmethod
    def __torch_dispatch__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # Inference mode passes operations such as `to` on whole, which may or may not be views.
        if (result := function.decompose(*args, **kwargs)) is not NotImplemented:
            return result
        formals = function._schema.arguments
        given = dict(zip((formal.name for formal in formals), args, strict=False)) | kwargs
        for formal in formals:
            lazy = given.get(formal.name)
            if isinstance(lazy, cls) and formal.alias_info and formal.alias_info.is_write:
                raise ArgumentError(f"the loader changes {lazy._key!r} in place, with {function}")
        if function is torch.ops.aten.copy_.default:
            args[1]._copy_to(args[0])
            return args[0]
        if function.is_view and function is not torch.ops.aten.view.dtype:
            lazy = args[0]
            views = function(lazy._view, *args[1:], **kwargs)
            return tree_map_only(torch.Tensor, lambda v: cls(lazy._loading, lazy._key, v), views)
        args, kwargs = tree_map_only(cls, cls._pulled, (args, kwargs))
        return function(*args, **kwargs)
