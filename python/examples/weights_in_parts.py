"""Pulls one rank's keys into a fused weight, and then reads a version one tensor at a time."""

import torch

import yonder
from yonder.weights import Publisher, Shard, Subscriber

HIDDEN, QUERY_ROWS, KEY_ROWS, RANKS = 64, 32, 8, 2


def pull_keys(subscriber: Subscriber, rank: int) -> torch.Tensor:
    qkv = torch.zeros(QUERY_ROWS + 2 * KEY_ROWS, HIDDEN)
    keys = qkv.narrow(0, QUERY_ROWS, KEY_ROWS)
    shard = Shard(keys, full_shape=(RANKS * KEY_ROWS, HIDDEN), offset=(rank * KEY_ROWS, 0))
    subscriber.pull({"k_proj.weight": shard})
    return qkv


def print_sums(subscriber: Subscriber) -> None:
    with subscriber.hold(at_least=7) as snapshot:
        for name, (dtype, shape) in snapshot.tensors.items():
            tensor = torch.empty(shape, dtype=getattr(torch, dtype))
            snapshot.read({name: tensor})
            print(f"{name} sums to {tensor.sum():.0f} in version {snapshot.version}")


def main() -> None:
    with yonder.Context("127.0.0.1:0") as trainer, yonder.Context() as reader:
        Publisher(trainer).publish({"k_proj.weight": torch.ones(RANKS * KEY_ROWS, HIDDEN)}, 7)
        subscriber = Subscriber(reader, trainer.address)
        filled = pull_keys(subscriber, rank=1).all(1).nonzero()
        print(f"filled the rows {filled.min()} to {filled.max()}")
        print_sums(subscriber)


if __name__ == "__main__":
    main()
