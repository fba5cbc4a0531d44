"""Finds the memory behind PyTorch's tensors and storages, without importing PyTorch."""

import functools
import hashlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

from yonder import _core
from yonder._core import Array
from yonder._dtypes import BY_DLPACK, QUANTIZATION_MARK
from yonder._errors import ArgumentError
from yonder._streams import Stream, current_torch_stream

quick_readers: dict[type, Callable[[Any], Array | None]] = {}
"""A reader for each type whose values C++ can usually describe. It fills as types are met."""


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_storage(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, getattr(torch, "UntypedStorage", ()))


@functools.cache
def tensor_reader() -> _core.TensorReader | None:
    """Call it once PyTorch is imported. Old versions lack DLPack's C exchange interface."""
    torch = sys.modules["torch"]
    exchange = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    if exchange is None:
        return None
    types = torch.Tensor, torch.nn.Parameter
    has_gpus = torch.version.cuda or getattr(torch.version, "hip", None)
    reader = _core.TensorReader(
        exchange, types, BY_DLPACK, _is_pinned if has_gpus else None, version_raiser()
    )
    quick_readers.update(dict.fromkeys(types, reader.read))
    return reader


def _is_pinned(value: Any) -> bool:
    # Asking could start the GPU's runtime, and without that no copy can be pending.
    return bool(sys.modules["torch"].cuda.is_initialized() and value.is_pinned())


def require_known_gpu(address: int, size: int) -> None:
    if size and _core.memory_of(address) == "host":
        raise ArgumentError(
            "it is on a GPU whose runtime Yonder does not know: Yonder was built without that "
            "toolkit, or the process has two copies of the runtime; run `yonder doctor`"
        )


def _stream_for(value: Any, device: Any) -> Stream | None:
    if device.type == "cuda":
        return current_torch_stream(device.index)
    # Copies to and from pinned memory run in the current stream too.
    return current_torch_stream(None) if _is_pinned(value) else None


def _quantization_of(tensor: Any) -> str:
    """Equal bytes are equal values only with the same scales and zero points."""
    if "per_tensor" in str(tensor.qscheme()):
        facts = [tensor.q_scale(), tensor.q_zero_point()]
    else:
        facts = [tensor.q_per_channel_axis(), tensor.q_per_channel_scales().tolist()]
        facts.append(tensor.q_per_channel_zero_points().tolist())
    return QUANTIZATION_MARK + hashlib.blake2b(repr(facts).encode(), digest_size=8).hexdigest()


def _storage_of(tensor: Any) -> tuple[Any, int]:
    """Returns the storage and its address, which is 0 for a tensor that only wraps others."""
    try:
        modern = hasattr(tensor, "untyped_storage")
        storage = tensor.untyped_storage() if modern else tensor._storage()
        return storage, storage.data_ptr()
    except RuntimeError:
        return None, 0


def from_tensor(tensor: Any) -> Array:
    torch = sys.modules["torch"]
    tensor_reader()
    device = tensor.device
    if device.type not in ("cpu", "cuda") or tensor.layout != torch.strided or tensor.is_nested:
        layout = "nested" if tensor.is_nested else tensor.layout
        raise ArgumentError(f"it is a {layout} tensor on {device}, not a dense CPU or GPU one")
    if tensor.is_conj() or tensor.is_neg():
        raise ArgumentError("it is a lazy view; use .resolve_conj() or .resolve_neg()")
    dtype = str(tensor.dtype).removeprefix("torch.")
    if tensor.is_quantized:
        dtype += _quantization_of(tensor)
    # The storage is kept, in case the caller gives the tensor another.
    storage, start = _storage_of(tensor)
    size = tensor.element_size()
    array = Array(
        start + tensor.storage_offset() * size,
        dtype,
        size,
        tensor.shape,
        [stride * size for stride in tensor.stride()],
        True,
        _stream_for(tensor, device) if start else None,
        storage,
    )
    lowest, reach = array.extent
    if reach and not start:
        raise ArgumentError(
            "it has no memory: its storage was freed, or it only wraps other tensors; for a "
            "DTensor, use .to_local()"
        )
    if reach and lowest + reach > start + storage.nbytes():
        raise ArgumentError(
            f"it reaches past its storage of {storage.nbytes()} bytes, which was resized or packs "
            "several elements in a byte"
        )
    if device.type == "cuda":
        require_known_gpu(lowest, reach)
    return array


def from_storage(storage: Any) -> Array:
    torch = sys.modules["torch"]
    return from_tensor(torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage))


@functools.cache
def version_raiser() -> Callable[[Sequence[Any]], None]:
    """Returns a function that tells autograd that tensors change, as an in-place operation does."""
    graph = sys.modules["torch"].autograd.graph
    if not hasattr(graph, "increment_version"):
        return lambda _tensors: None
    increment: Callable[[Any], None] = graph.increment_version
    try:
        increment(())
    except (TypeError, RuntimeError):
        # Before PyTorch 2.5, it takes one tensor.
        def increment_each(tensors: Sequence[Any]) -> None:
            for tensor in tensors:
                if not tensor.is_inference():
                    increment(tensor)

        return increment_each
    return increment
