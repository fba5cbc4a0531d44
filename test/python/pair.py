"""An owner and a user in this process, connected."""

import importlib
import os
import subprocess
import sys
import unittest
from pathlib import Path

import yonder

TIMEOUT = 60
STRICT = Path(yonder.__file__).parents[2] / "test" / "strict" / "libstrict-fi.so"


def require(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        raise unittest.SkipTest(f"{name} is not installed") from None


def run_on_the_strict_provider(test, file, name):
    if os.environ.get("FI_PROVIDER") or not STRICT.exists():
        test.skipTest("this runs once, with the strict provider of a build folder")
    settings = {
        "FI_PROVIDER": "strict",
        "FI_PROVIDER_PATH": str(STRICT.parent),
        "FI_STRICT_PROFILE": "verbs",
        "YONDER_LANES": "1",
        "YONDER_PACK_BELOW": "0",
    }
    subprocess.run([sys.executable, file, "--verbose", name], env=os.environ | settings, check=True)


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
