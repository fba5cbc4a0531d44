"""yonder.weights: a trainer steps while its readers, and it too, are killed and frozen at random.

Usage: [YONDER_TEST_SCALE=full] [YONDER_TEST_DEVICE=cuda] test_stress.py
"""

import collections
import json
import os
import random
import select
import signal
import socket
import time
import unittest

from pair import TIMEOUT
from ranks import Process, read, train

MISHAPS = 120 if os.environ.get("YONDER_TEST_SCALE") == "full" else 16
DEVICE = os.environ.get("YONDER_TEST_DEVICE", "numpy")
KINDS = [(True, False), (True, False), (True, False), (True, True), (False, True)]
"""Whether each reader is a relay, and whether it holds only half."""


class StressTest(unittest.TestCase):
    def reserve_address(self):
        """Keeps a port from the readers while the trainer is down, but lets the trainer have it."""
        holder = socket.socket()
        self.addCleanup(holder.close)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{holder.getsockname()[1]}"

    def listen(self, reader):
        """Counts what a reader has said since the last time."""
        words = b""
        while select.select([reader.popen.stdout], [], [], 0)[0] and (
            more := os.read(reader.popen.stdout.fileno(), 1 << 20)
        ):
            words += more
        outcomes = [json.loads(line)[0] for line in words.splitlines()]
        self.outcomes.update(outcomes)
        self.assertLessEqual(set(outcomes), {"pulled", "mixed", "refused"})
        return outcomes

    def await_pulls(self, readers):
        deadline = time.monotonic() + TIMEOUT
        for reader in readers:
            self.listen(reader)
        for reader in readers:
            while "pulled" not in self.listen(reader):
                self.assertIsNone(reader.popen.poll())
                if time.monotonic() > deadline:
                    reader.show_stacks()
                    self.fail(f"{reader.popen.args[-1]} pulls nothing, after {self.outcomes}")
                time.sleep(0.01)

    def test_no_mixture_is_reported_as_a_success(self):
        draw, self.outcomes = random.Random(1), collections.Counter()
        addresses = [self.reserve_address(), self.reserve_address()]
        trainer = Process(self, train, addresses, 1, DEVICE)
        trainer.hear()
        readers = [Process(self, read, addresses, *kind, DEVICE) for kind in KINDS]
        for mishap in range(1, MISHAPS + 1):
            self.await_pulls(readers)
            time.sleep(draw.random() / 20)
            victim = draw.randrange(len(readers))
            if mishap % 8 == 0:
                trainer.end()
                trainer = Process(self, train, addresses, mishap * 10_000, DEVICE)
                trainer.hear()
            elif draw.random() < 0.4:
                readers[victim].popen.kill()
                self.listen(readers[victim])
                readers[victim].end()
                readers[victim] = Process(self, read, addresses, *KINDS[victim], DEVICE)
            else:
                frozen = draw.choice([trainer, *readers])
                frozen.freeze()
                time.sleep(draw.choice((0.02, 0.1, 0.5)))
                frozen.popen.send_signal(signal.SIGCONT)
        self.await_pulls(readers)
        print(dict(self.outcomes))
        self.assertGreater(self.outcomes["mixed"], 0, "no pull was ever cut off")


if __name__ == "__main__":
    unittest.main()
