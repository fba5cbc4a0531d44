"""An owner and a user in this process, connected."""

import importlib
import unittest

import yonder

TIMEOUT = 60


def require(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        raise unittest.SkipTest(f"{name} is not installed") from None


class PairTest(unittest.TestCase):
    def setUp(self):
        self.owner = yonder.Context("127.0.0.1:0", notification_limit=1)
        self.addCleanup(self.owner.close)
        self.user = yonder.Context()
        self.addCleanup(self.user.close)
        self.peer = self.user.connect(self.owner.address)

    def share(self, array, access="read_write"):
        return self.peer.open(self.owner.expose("", array, access).descriptor)

    def fill_inbox(self):
        """Transfers that notify stay pending until the owner receives."""
        self.peer.notify("filler").wait()
