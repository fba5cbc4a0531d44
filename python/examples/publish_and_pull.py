"""A trainer publishes three versions of a model, and a reader in another process pulls each."""

import multiprocessing
from multiprocessing.connection import Connection

import torch

import yonder
from yonder.weights import Publisher, Subscriber

VERSIONS = [1, 2, 3]


def read_weights(address: str, trainer: Connection) -> None:
    model = torch.nn.Linear(256, 256)
    with yonder.Context() as context, Subscriber(context, [address]) as subscriber:
        for wanted in VERSIONS:
            version = subscriber.pull(model.state_dict(), at_least=wanted)
            print(f"pulled version {version}: the mean weight is {model.weight.mean():.1f}")
            trainer.send("pulled")


def train() -> None:
    model = torch.nn.Linear(256, 256)
    with yonder.Context("127.0.0.1:0") as context, Publisher(context) as publisher:
        processes = multiprocessing.get_context("spawn")
        from_reader, to_trainer = processes.Pipe(duplex=False)
        processes.Process(target=read_weights, args=(context.address, to_trainer)).start()
        to_trainer.close()
        for version in VERSIONS:
            publisher.withdraw()  # From here on, the weights may change.
            torch.nn.init.constant_(model.weight, version / 10)  # In place of a training step.
            publisher.publish(model.state_dict(), version)
            from_reader.recv()  # A real trainer would wait for its rollouts here.


if __name__ == "__main__":
    train()
