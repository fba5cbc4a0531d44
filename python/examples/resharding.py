"""Two trainer ranks hold float32 rows of a model. Two inference ranks pull bfloat16 columns."""

import sys
from typing import Any

import torch

import yonder
from yonder.weights import Publisher, Shard, Subscriber

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
RANKS, LAYERS, WIDTH, STEPS = 2, 8, 1024, 3


def initial_weights() -> dict[str, Any]:
    torch.manual_seed(0)
    return {f"layers.{n}.weight": torch.randn(WIDTH, WIDTH).to(DEVICE) for n in range(LAYERS)}


def part_of(weights: dict[str, Any], axis: int, rank: int, dtype: Any) -> dict[str, Shard]:
    """A model under FSDP2 or PyTorch's tensor parallelism needs none of this: it has DTensors."""
    offset = [0, 0]
    offset[axis] = rank * WIDTH // RANKS
    return {
        name: Shard(whole.chunk(RANKS, axis)[rank].to(dtype, copy=True), whole.shape, offset)
        for name, whole in weights.items()
    }


def optimizer_step(state_dict: dict[str, Shard]) -> None:
    for shard in state_dict.values():
        shard.tensor.mul_(2)


def show_bar(done: int, total: int) -> None:
    bar = "#" * (40 * done // total)
    print(f"\r[{bar:40}] {done / 1e6:.1f} MB", end="\n" if done == total else "", file=sys.stderr)


def train(rank: int, addresses: Any, rollouts_done: Any) -> None:
    state_dict = part_of(initial_weights(), 0, rank, torch.float32)
    with yonder.Context("127.0.0.1:0") as context:
        addresses[rank] = context.address
        rollouts_done.wait()
        publisher = Publisher(context)
        for step in range(1, STEPS + 1):
            publisher.withdraw()  # Now the weights may change.
            optimizer_step(state_dict)
            publisher.publish(state_dict, step)
            rollouts_done.wait()


def infer(rank: int, addresses: Any, rollouts_done: Any) -> None:
    state_dict = part_of(initial_weights(), 1, rank, torch.bfloat16)
    progress = show_bar if rank == 0 else None
    first = {name: shard.tensor.clone() for name, shard in state_dict.items()}
    rollouts_done.wait()
    with yonder.Context() as context:
        subscriber = Subscriber(context, addresses)
        for step in range(1, STEPS + 1):
            version = subscriber.pull(state_dict, at_least=step, progress=progress)
            if not all(torch.equal(state_dict[k].tensor, v * 2**version) for k, v in first.items()):
                raise SystemExit(f"version {version} is wrong")
            print(f"rank {rank} has version {version}", flush=True)
            rollouts_done.wait()


def run(number: int, *shared: Any) -> None:
    (train if number < RANKS else infer)(number % RANKS, *shared)


if __name__ == "__main__":
    with torch.multiprocessing.Manager() as manager:
        shared = manager.list([""] * RANKS), manager.Barrier(2 * RANKS)
        torch.multiprocessing.spawn(run, shared, nprocs=2 * RANKS)
