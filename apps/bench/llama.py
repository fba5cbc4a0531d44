"""The shapes of Llama 3's weights, and how a trainer and an inference server shard them."""

from typing import NamedTuple

Shape = tuple[int, ...]


class Sizes(NamedTuple):
    layers: int
    hidden: int
    intermediate: int
    keys: int
    vocabulary: int


LLAMA_8B = Sizes(32, 4096, 14336, 1024, 128256)
LLAMA_405B = Sizes(126, 16384, 53248, 1024, 128256)


def shapes_of(sizes: Sizes) -> dict[str, Shape]:
    layers, hidden, intermediate, keys, vocabulary = sizes
    layer: dict[str, Shape] = {
        "q_proj": (hidden, hidden),
        "k_proj": (keys, hidden),
        "v_proj": (keys, hidden),
        "o_proj": (hidden, hidden),
        "gate_proj": (intermediate, hidden),
        "up_proj": (intermediate, hidden),
        "down_proj": (hidden, intermediate),
        "input_norm": (hidden,),
        "attention_norm": (hidden,),
    }
    shapes = {f"layers.{n}.{name}": shape for n in range(layers) for name, shape in layer.items()}
    ends = dict.fromkeys(("embedding", "head"), (vocabulary, hidden))
    return {**ends, **shapes, "norm": (hidden,)}


def part_of(shape: Shape, axis: int | None, rank: int, ranks: int) -> tuple[Shape, Shape]:
    """Returns the offset and the shape of a rank's part. With no axis, each rank has all."""
    offset, part = [0] * len(shape), list(shape)
    if axis is not None:
        offset[axis] = shape[axis] * rank // ranks
        part[axis] = shape[axis] * (rank + 1) // ranks - offset[axis]
    return tuple(offset), tuple(part)


def tensor_parallel_axis(name: str) -> int | None:
    return None if name.endswith("norm") else int(name.endswith(("o_proj", "down_proj")))
