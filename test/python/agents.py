"""NIXL agents for tests, in this process or in another."""

import contextlib
import logging
import pickle
import subprocess
import sys
import time
import unittest

from pair import TIMEOUT, require

SIZE = 1 << 20


def whole(array):
    return [(array.ctypes.data, array.nbytes, 0)]


def finish(agent, handle, message=b""):
    agent.transfer(handle, message)
    until(lambda: agent.check_xfer_state(handle) == "DONE")


def until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
    return result


def pattern(seed, size=SIZE):
    return require("numpy").random.default_rng(seed).integers(0, 256, size, "uint8")


def register(agent, array):
    return agent.register_memory([(*whole(array)[0], "")], "DRAM")


class AgentTest(unittest.TestCase):
    def setUp(self):
        self.numpy, self.nixl = require("numpy"), require("yonder.nixl")
        logging.getLogger("yonder.nixl").setLevel(logging.WARNING)
        self.ours = pattern(1)
        self.agent = self.make_agent("user", self.ours, capture_telemetry=True)

    def make_agent(self, name, array, **settings):
        agent = self.nixl.nixl_agent(name, self.nixl.nixl_agent_config(**settings))
        register(agent, array)
        # The array has to outlive the registration.
        self.addCleanup(lambda context=agent.context, _=array: context.close())
        return agent

    def one_off(self, operation, ours, theirs, message=b"", name="owner"):
        lists = (self.agent.get_xfer_descs(descs, "DRAM") for descs in (ours, theirs))
        return self.agent.initialize_xfer(operation, *lists, name, message)

    def start_owner(self, seed, size=SIZE, launcher=(), env=None):
        """Returns its process, its metadata and its one descriptor."""
        command = [*launcher, sys.executable, __file__, str(seed), str(size)]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env)
        stack = contextlib.ExitStack()
        stack.enter_context(process)
        stack.callback(process.kill)
        self.addCleanup(stack.close)
        return process, *pickle.load(process.stdout)

    def assert_same(self, found, expected):
        self.assertTrue(self.numpy.array_equal(found, expected))


def serve(seed, size):
    array = pattern(seed, size)
    agent = require("yonder.nixl").nixl_agent("owner")
    register(agent, array)
    pickle.dump((agent.get_agent_metadata(), whole(array)), sys.stdout.buffer)
    sys.stdout.flush()
    sys.stdin.read()


if __name__ == "__main__":
    logging.getLogger("yonder.nixl").setLevel(logging.WARNING)
    serve(*map(int, sys.argv[1:]))
