"""A trainer or a reader as a process, which a test can kill or freeze. Each prints what it sees.

Every item of the model's version N is N, so any mixture shows.
"""

import faulthandler
import itertools
import json
import logging
import os
import random
import signal
import subprocess
import sys
import time

from shardings import numpy, rows_of

import yonder
from yonder.weights import MixedError, Publisher, Shard, Subscriber

SHAPES = {"embedding": (1001, 512), "norm": (512,), "mlp": (512, 2048)}


def full(shape, value, device="numpy"):
    if device == "numpy":
        return numpy.full(shape, value, "float32")
    import torch

    return torch.full(shape, float(value), device=device)


def model(value, device="numpy"):
    return {name: full(shape, value, device) for name, shape in SHAPES.items()}


def values_in(tensors):
    return sorted({int(end) for tensor in tensors for end in (tensor.min(), tensor.max())})


def say(*words):
    os.write(1, json.dumps(words).encode() + b"\n")


def train(addresses, version, device):
    """Steps for ever. Its ranks are not quite in step, and often cut their readers off."""
    draw, ranks = random.Random(version), []
    for rank, address in enumerate(addresses):
        context = yonder.Context(address, close_timeout=0.2)
        shards = {name: rows_of(t, rank, len(addresses)) for name, t in model(0, device).items()}
        ranks.append((context, Publisher(context), shards))
    say([context.address for context, _, _ in ranks])
    for step in itertools.count(version):
        for _, publisher, shards in draw.sample(ranks, len(ranks)):
            publisher.withdraw(draw.choice((0, 0.002, 0.2, 0.2)))
            for value in (-1, step):
                for shard in shards.values():
                    shard.tensor[...] = value
            publisher.publish(shards, step)
        time.sleep(draw.choice((0.001, 0.005, 0.03)))


def read(addresses, relay, half, device):
    """Pulls for ever: the whole model, or the left half of each tensor."""
    tensors = [full((*s[:-1], s[-1] // (1 + half)), 0, device) for s in SHAPES.values()]
    shards = {
        k: Shard(t, s, [0] * len(s)) for (k, s), t in zip(SHAPES.items(), tensors, strict=True)
    }
    subscriber = Subscriber(
        yonder.Context("127.0.0.1:0", close_timeout=0.2), addresses, relay=relay
    )
    version, before = 0, [0]
    while True:
        try:
            version = subscriber.pull(shards, version + 1)
            outcome, expected = "pulled", [version]
        except MixedError:
            outcome, expected = "mixed", None
        except yonder.Error:
            outcome, expected = "refused", before
            time.sleep(0.05)
        before = values_in(tensors)
        say(outcome if expected in (None, before) else f"{outcome} {expected} but has {before}")


def stop_in_a_pull(addresses, relay):
    """Waits after each wave until it gets a line, and not at all once its input has ended."""

    def pause(done, total):
        say("moved", done, total)
        sys.stdin.readline()

    tensors = model(0)
    subscriber = Subscriber(yonder.Context("127.0.0.1:0"), addresses, relay=relay)
    try:
        say("pulled", subscriber.pull(tensors, progress=pause), values_in(tensors.values()))
    except MixedError:
        say("mixed")


class Process:
    def __init__(self, test, function, *arguments):
        command = [sys.executable, "-B", __file__, function.__name__, json.dumps(arguments)]
        self.popen = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        test.addCleanup(self.end)

    def hear(self):
        return json.loads(self.popen.stdout.readline())

    def finish(self):
        """Lets it run on, and returns its last words."""
        self.popen.send_signal(signal.SIGCONT)
        return json.loads(self.popen.communicate()[0].splitlines()[-1])

    def freeze(self):
        self.popen.send_signal(signal.SIGSTOP)
        os.waitpid(self.popen.pid, os.WUNTRACED)

    def show_stacks(self):
        self.popen.send_signal(signal.SIGUSR1)
        time.sleep(0.5)

    def end(self):
        with self.popen:
            self.popen.kill()


if __name__ == "__main__":
    logging.disable()
    faulthandler.register(signal.SIGUSR1)
    globals()[sys.argv[1]](*json.loads(sys.argv[2]))
