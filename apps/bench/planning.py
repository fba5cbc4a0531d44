"""Times the plan of one of 128 tensor-parallel readers, for Llama 3 405B on 256 row-sharded ranks.

It starts from the layouts as they arrive, and fails if it takes a second or more.
"""

import statistics
import time
from collections.abc import Callable

from llama import LLAMA_405B, part_of, shapes_of, tensor_parallel_axis

from yonder.weights._catalog import Catalog
from yonder.weights._layout import Layout, Row
from yonder.weights._plan import Plan

RANKS, READERS, SAMPLES = 256, 128, 5
SHAPES = shapes_of(LLAMA_405B)


def layout_of(dtype: str, size: int, axis: Callable[[str], int | None], *place: int) -> Layout:
    rows = []
    for region, (name, shape) in enumerate(SHAPES.items()):
        offset, part = part_of(shape, axis(name), *place)
        strides = (part[-1] * size, size)[-len(part) :]
        rows.append(Row(name, dtype, size, region, 0, shape, offset, part, strides))
    return Layout.of(rows)


def main() -> None:
    encoded = [layout_of("float32", 4, lambda _: 0, n, RANKS).to_bytes() for n in range(RANKS)]
    times = []
    for reader in range(SAMPLES):
        wanted = layout_of("bfloat16", 2, tensor_parallel_axis, reader * 31, READERS)
        start = time.perf_counter()
        layouts = [Layout.from_bytes(one) for one in encoded]
        plan = Plan(Catalog(layouts, [str(rank) for rank in range(RANKS)]), wanted, None)
        times.append(time.perf_counter() - start)
        if plan.shape.prod(1).sum() * 2 != wanted.size:
            raise SystemExit("the plan does not have the reader's bytes")
    median = statistics.median(times)
    print(
        f"{len(SHAPES):,} tensors from {RANKS} ranks, in {len(plan.slab):,} pieces: {median:.2f} s"
    )
    if median >= 1:
        raise SystemExit("the target is under 1 s")


if __name__ == "__main__":
    main()
